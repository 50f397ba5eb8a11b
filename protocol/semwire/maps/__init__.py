"""Maps and bands as a reader holds them."""
