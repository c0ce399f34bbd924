"""Saved places: what they hold, and whether they fit a plan."""
