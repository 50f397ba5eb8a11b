"""The joint graph of pixels and points, kept up to date as they arrive."""
