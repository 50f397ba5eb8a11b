"""Bundles, and running their ONNX blocks on whatever has changed."""
