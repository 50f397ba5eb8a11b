"""Sources of tiles and points: stored maps and a simulated SEM. They are ordinary clients."""
