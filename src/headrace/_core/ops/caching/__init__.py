"""Keeping a pass, in memory or in a file."""
