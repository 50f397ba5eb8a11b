"""Fields: targets of a fixed size that take tiles and points, and keep all their input."""
