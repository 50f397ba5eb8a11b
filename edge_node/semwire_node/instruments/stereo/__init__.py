"""Two cameras as a source of heights: matching, the ground, what stands on it, and the files for pairs.

Nothing outside imports this folder; registries name its model, its stage and its replay. So it can be removed.
"""
