"""What a real instrument does to its input: finding it, putting it right, and saying so where that cannot be done."""
