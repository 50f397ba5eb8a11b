"""The worker's data folder: one SQLite file, a reserve of disk space, and a mark of how far the file had come."""
