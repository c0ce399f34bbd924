"""timeseries_dataset_from_array."""

from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.block import Block
from headrace._core.data.elements import Array, Indices, borrow
from headrace._core.data.narrowing import Narrowing
from headrace._core.data.nest import flatten
from headrace._core.data.spec import describe, spec_of_leaf
from headrace._core.plan.facts import Cost, Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Computed, Indexed
from headrace.dataset import Dataset
from headrace.folders.datasets import check_format


def timeseries_dataset_from_array(
    data: Any,
    targets: Any,
    sequence_length: int,
    sequence_stride: int = 1,
    sampling_rate: int = 1,
    batch_size: int | None = 128,
    shuffle: bool = False,
    seed: int | None = None,
    start_index: int | None = None,
    end_index: int | None = None,
    format: str = "tf",
) -> Dataset:
    """Batches of sliding windows over `data`, or of `(windows, targets)`, as in Keras.

    The arrays are borrowed, and a window is copied only when it is read.

    Args:
        data: An array or a numeric data frame, with time as its first axis.
        targets: `targets[i]` belongs to the window that starts at `data[i]`, and a window without
            a target is left out. None gives the windows alone.
        sequence_length: Steps in a window.
        sequence_stride: From the start of one window to that of the next.
        sampling_rate: From one step of a window to the next.
        batch_size: None gives single windows.
        shuffle: Whether each epoch has a new, uniformly random order.
        seed: Fixes those orders.
        start_index: The first row of `data` and `targets` to use.
        end_index: The first row not to use.
        format: Has no effect.
    """
    steps = _series("data", data)
    length = checks.integer("sequence_length", sequence_length, 1, 2**31 - 1)
    stride = checks.integer("sequence_stride", sequence_stride, 1, 2**31 - 1)
    rate = checks.integer("sampling_rate", sampling_rate, 1, 2**31 - 1)
    size = None if batch_size is None else checks.size("batch_size", batch_size)
    shuffle, seed = checks.flag("shuffle", shuffle), checks.seed("seed", seed)
    check_format(format)
    start, end = 0, len(steps)
    if start_index is not None:
        start = checks.integer("start_index", start_index, 0, max(end - 1, 0))
    if end_index is not None:
        end = checks.integer("end_index", end_index, start + 1, end)
    stop = end - (length - 1) * rate
    wanted = None if targets is None else _series("targets", targets)
    starts = range(start, stop if wanted is None else min(stop, len(wanted)), stride)
    rows = Dataset(Windows(steps, wanted, starts, length, rate))
    if shuffle:
        rows = rows.shuffle(max(len(starts), 1), seed)
    return rows.batch(size) if size else rows


def _as_matrix(name: str, frame: Any) -> Array:
    """Integer columns beside float ones become floats."""
    matrix: Array = frame.to_numpy()
    for number, column in enumerate(frame.columns if matrix.dtype.kind == "f" else ()):
        if (own := np.asarray(frame[column])).ndim == 1 and own.dtype.kind in "iu":
            narrowing = Narrowing(f"column {column!r} of {name}", "leave it out, or rescale it")
            narrowing.check(own, matrix[:, number])
    return matrix


def _series(name: str, value: Any) -> Array:
    series = borrow(_as_matrix(name, value) if hasattr(value, "columns") else value, name)
    if not isinstance(series, np.ndarray) or not series.ndim:
        raise TypeError(
            f"{name} must be an array with a row for each step, got {checks.brief(value)}"
        )
    if series.dtype == object and series.size and not isinstance(series.flat[0], str | bytes):
        raise TypeError(f"{name} mixes types; convert it, as with {name}.astype('float32')")
    return series


@frozen
class Windows(Node):
    steps: Array
    targets: Array | None
    starts: range
    window: int
    rate: int

    operator = "timeseries_dataset_from_array"
    position_cost = Cost.FREE

    def declare(self, facts: Facts) -> Facts:
        return Facts(len(self.starts))

    def arguments(self) -> str:
        return f"{describe(self.spec())} at {self.starts}, sampling_rate={self.rate}"

    def spec(self) -> Any:
        window = spec_of_leaf(self.steps)._unbatched()._batched(self.window)
        return window if self.targets is None else (window, spec_of_leaf(self.targets)._unbatched())

    def index(self, context: Context) -> Indexed:
        structure = flatten(0 if self.targets is None else (0, 0))[1]

        def gather(positions: Indices) -> Block:
            starts = self.starts.start + positions * self.starts.step
            span = (self.window - 1) * self.rate + 1
            windows = np.lib.stride_tricks.sliding_window_view(self.steps, span, axis=0)
            columns = [np.moveaxis(windows[..., :: self.rate], -1, 1)[starts]]
            if self.targets is not None:
                columns.append(self.targets[starts])
            owned = [np.asarray(c, object if c.dtype.kind in "UST" else None, "C") for c in columns]
            return Block(structure, owned, len(positions))

        return Computed(self.length, gather)
