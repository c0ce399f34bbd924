"""`numpy_input_fn`, for code written against TensorFlow's estimators."""

from collections.abc import Callable
from typing import Any

from headrace.core import checks
from headrace.dataset import Dataset
from headrace.sources.arrays import TensorSlices


def numpy_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    *,
    shuffle: bool,
    seed: int | None = None,
) -> Callable[[], Dataset]:
    """A function that returns batches of `x`, or of `(x, y)`, from borrowed arrays.

    Args:
        x: An array, or a dict of arrays with equal numbers of rows.
        y: Labels, in the same form.
        batch_size: Rows in a batch. Batches span epochs.
        num_epochs: Passes over the rows; None for no end.
        shuffle: Whether each pass has a new, uniformly random order.
        seed: Fixes those orders.
    """
    size, seed = checks.size("batch_size", batch_size), checks.seed("seed", seed)
    epochs = None if num_epochs is None else checks.size("num_epochs", num_epochs)
    shuffled = checks.flag("shuffle", shuffle)
    rows = Dataset(TensorSlices(x, "x") if y is None else TensorSlices((x, y), "(x, y)"))

    def input_fn() -> Dataset:
        ordered = rows.shuffle(max(len(rows), 1), seed) if shuffled else rows
        return ordered.repeat(epochs).batch(size)

    return input_fn
