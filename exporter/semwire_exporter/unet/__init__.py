"""U-Nets, alone or before or after the graph."""
