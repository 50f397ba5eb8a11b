"""Grouping points into phases from their counts, and naming the phases."""
