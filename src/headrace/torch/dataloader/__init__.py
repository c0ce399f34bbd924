"""`DataLoader`: torch's own, on our workers and with an exact state."""
