"""The Python client. Its public names are in the package root."""
