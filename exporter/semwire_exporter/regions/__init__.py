"""The multi-view network that corrects the classes of a map's regions."""
