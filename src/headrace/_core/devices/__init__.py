"""Putting arrays on the devices of PyTorch and JAX."""
