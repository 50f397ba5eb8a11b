"""Where to measure next, and how far the map can be trusted."""
