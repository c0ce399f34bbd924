"""Keras's preprocessing layers, as plain callables on NumPy rows and batches."""

from headrace.layers.features.encoding import CategoryEncoding
from headrace.layers.features.hashing import Hashing
from headrace.layers.features.lookup import IntegerLookup, StringLookup
from headrace.layers.features.numbers import Discretization, Normalization
from headrace.layers.features.text import TextVectorization

__all__ = [
    "CategoryEncoding",
    "Discretization",
    "Hashing",
    "IntegerLookup",
    "Normalization",
    "StringLookup",
    "TextVectorization",
]
