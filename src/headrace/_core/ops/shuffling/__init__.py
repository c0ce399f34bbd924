"""Operators that reorder rows at random."""
