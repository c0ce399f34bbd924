"""Nodes, and what is known about them before they run."""
