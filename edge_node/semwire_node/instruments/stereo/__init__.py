"""Two cameras as a source of heights: matching, pairs on disk, and rendered scenes."""
