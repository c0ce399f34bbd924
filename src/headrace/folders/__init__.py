"""Keras's functions that make a Dataset of a folder with a subfolder for each class."""
