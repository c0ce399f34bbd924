"""Operators. A family that has helpers is a package."""
