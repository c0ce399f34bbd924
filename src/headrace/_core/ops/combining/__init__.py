"""Operators that draw on several datasets, or on one several times."""
