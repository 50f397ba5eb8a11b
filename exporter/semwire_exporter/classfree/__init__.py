"""The class-free model: its network, the scenes it learns from, and its export."""
