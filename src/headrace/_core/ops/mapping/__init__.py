"""Calling a user function on every row."""
