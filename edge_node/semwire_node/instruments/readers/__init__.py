"""Files as labs and instruments save them."""
