"""What phases are called, and what they are made of."""
