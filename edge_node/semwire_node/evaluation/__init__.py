"""Scores, baselines and trials: how far maps agree with reference labels."""
