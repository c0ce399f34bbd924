"""Operators that collect rows into windows or groups."""
