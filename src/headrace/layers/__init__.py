"""Keras's preprocessing layers, as plain callables on NumPy rows and batches."""

from headrace.layers.features.encoding import CategoryEncoding
from headrace.layers.features.hashing import Hashing
from headrace.layers.features.lookup import IntegerLookup, StringLookup
from headrace.layers.features.numbers import Discretization, Normalization
from headrace.layers.features.text import TextVectorization
from headrace.layers.images.pipeline import Pipeline
from headrace.layers.images.rand_augment import RandAugment
from headrace.layers.images.sizes import CenterCrop, RandomCrop, Resizing
from headrace.layers.images.values import RandomBrightness, RandomContrast, Rescaling
from headrace.layers.images.warps import RandomFlip, RandomRotation, RandomTranslation, RandomZoom

__all__ = [
    "CategoryEncoding",
    "CenterCrop",
    "Discretization",
    "Hashing",
    "IntegerLookup",
    "Normalization",
    "Pipeline",
    "RandAugment",
    "RandomBrightness",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomRotation",
    "RandomTranslation",
    "RandomZoom",
    "Rescaling",
    "Resizing",
    "StringLookup",
    "TextVectorization",
]
