"""Short ways from NumPy arrays to a dataset."""

from collections.abc import Callable
from typing import Any

from headrace._core.data import checks
from headrace._core.devices.resolve import resolve_device
from headrace._core.sources.arrays import tensor_slices
from headrace._core.sources.device_arrays import device_slices
from headrace.dataset import Dataset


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
    rows = Dataset(tensor_slices(x, "x") if y is None else tensor_slices((x, y), "(x, y)"))

    def input_fn() -> Dataset:
        ordered = rows.shuffle(max(len(rows), 1), seed) if shuffled else rows
        return ordered.repeat(epochs).batch(size)

    return input_fn


def one_host_numpy_dataset(arrays: Any, colocate_with: Any, name: str | None = None) -> Dataset:
    """Like `from_tensor_slices`, but the arrays are copied to one device and batched there.

    They are copied at once, in slices of about 64 MiB, so a memmap need not fit in host memory.
    Text, `Ragged` and `Sparse` stay on the host. The order is the same as on the host. Put `batch`
    before any `map`, which then receives the framework's arrays.

    Args:
        arrays: As for `from_tensor_slices`.
        colocate_with: A torch or JAX device, or an array on it.
    """
    target = resolve_device("colocate_with", colocate_with, single=True)
    return Dataset(device_slices(arrays, target), name)
