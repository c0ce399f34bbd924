"""Operators. A family of several modules is a package."""
