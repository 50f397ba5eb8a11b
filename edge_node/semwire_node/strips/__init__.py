"""Strips: targets with no fixed length, that take lines and profiles and keep only the latest of them."""
