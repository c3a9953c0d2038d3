"""How often the answer is right, and not only valid."""
