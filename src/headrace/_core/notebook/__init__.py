"""Datasets as people look at them, in a notebook or a page."""
