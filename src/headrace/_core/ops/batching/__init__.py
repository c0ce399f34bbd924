"""Operators that join rows into batches, or take batches apart."""
