"""Scores, tables and pictures made from maps."""
