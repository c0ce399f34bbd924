"""Handwritten digits of 8 x 8 pixels, for digits_torch.py and digits_jax.py.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI
Machine Learning Repository. It comes with `pip install scikit-learn`.
"""

from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import NDArray

import headrace as hr

Array = NDArray[Any]

CREDIT = "Handwritten digits: E. Alpaydin and C. Kaynak, UCI Machine Learning Repository"
BATCH_SIZE = 32


def digits() -> tuple[hr.Dataset, hr.Dataset]:
    """Return the training rows and the test rows, each as (image, digit)."""
    # This is the file behind `load_digits`; importing scikit-learn would take seconds.
    csv = metadata.distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(csv), delimiter=",", dtype=np.float32)
    images, labels = table[:, :-1].reshape(-1, 8, 8) / 16, table[:, -1].astype(np.int64)
    training, test = hr.Dataset.from_tensor_slices((images, labels)).split([0.8, 0.2], seed=0)
    return training, test


def augment(image: Array, digit: int, rng: np.random.Generator) -> tuple[Array, int]:
    """Move the digit sideways by up to a pixel, and add noise."""
    moved = np.roll(image, rng.integers(-1, 2), axis=1)
    return moved + 0.05 * rng.standard_normal(image.shape, np.float32), digit


def training_batches() -> hr.Dataset:
    """One epoch. Each has a new order and new noise, and a checkpoint restores both."""
    rows, _ = digits()
    augmented = rows.shuffle(len(rows), seed=0).random_map(augment, seed=1)
    return augmented.batch(BATCH_SIZE, drop_remainder=True)


def held_out() -> hr.Dataset:
    """The test rows as one batch."""
    _, rows = digits()
    return rows.batch(len(rows))
