"""A trained graph network, run only where its input changed."""
