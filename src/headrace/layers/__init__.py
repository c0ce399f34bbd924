"""Keras's preprocessing layers, as plain callables on NumPy rows and batches."""

__all__: list[str] = []
