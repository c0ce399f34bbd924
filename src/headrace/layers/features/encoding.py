"""From ids to a layer's output: the ids themselves, or one-hot, multi-hot or counted."""

from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.machine import check_fits
from headrace._core.data.ragged import Ragged
from headrace._core.data.sparse import Sparse
from headrace.layers.features.base import Layer, choice
from headrace.layers.features.values import Values, integers, numbers

MODES = ("int", "one_hot", "multi_hot", "count")
MOST_COLUMNS = 2**31 - 1
_OLD_NAMES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def output_of(mode: Any, sparse: Any, allowed: tuple[str, ...] = MODES) -> tuple[str, bool]:
    """A layer's `output_mode` and `sparse`, checked."""
    mode = choice("output_mode", _OLD_NAMES.get(mode, mode) if type(mode) is str else mode, allowed)
    if (sparse := checks.flag("sparse", sparse)) and mode == "int":
        raise ValueError("sparse=True needs an output_mode other than 'int'")
    return mode, sparse


def dtype_of(value: Any, default: str, kinds: str = "iuf") -> str:
    try:
        dtype = np.dtype(value if isinstance(value, str | type | np.dtype) else default)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    if dtype.kind not in kinds or not isinstance(value, str | type | np.dtype | None):
        raise ValueError(f"dtype must be a dtype such as {default!r}, got {checks.brief(value)}")
    return dtype.name


def encoded(
    ids: Values, mode: str, depth: int, dtype: Any, sparse: bool, weights: Array | None = None
) -> Any:
    """Every id is below `depth`. Unless the mode is "int", a negative one stands for nothing."""
    if mode == "int":
        return ids.holding(ids.flat.astype(dtype, copy=False)).shaped()
    if mode != "one_hot":
        if ids.rank > 2:
            raise ValueError(
                f"inputs has the shape {ids.form.shape}, but output_mode={mode!r} takes at most "
                "two axes; reshape it to (rows, values)"
            )
        lengths = np.diff(ids.edges())
        rows = np.repeat(np.arange(len(lengths)), lengths)
        shape = (len(lengths), depth) if ids.rank == 2 else (depth,)
        return _filled(rows, ids.flat, weights, shape, dtype, mode != "multi_hot", sparse)
    rows, form = np.arange(len(ids.flat)), ids.form
    if isinstance(form, np.ndarray):
        outer = form.shape[:-1] if form.ndim > 1 and form.shape[-1] == 1 else form.shape or (1,)
        return _filled(rows, ids.flat, None, (*outer, depth), dtype, False, sparse)
    if sparse or not isinstance(form, Ragged):
        raise ValueError("output_mode='one_hot' needs dense inputs, or Ragged without sparse=True")
    return ids.holding(
        _filled(rows, ids.flat, None, (len(rows), depth), dtype, False, False)
    ).shaped()


def _filled(
    rows: Array,
    ids: Array,
    weights: Array | None,
    shape: tuple[int, ...],
    dtype: Any,
    adds: bool,
    sparse: bool,
) -> Any:
    kept = ids >= 0
    cells = rows[kept] * shape[-1] + ids[kept]
    if sparse:
        places, cells = np.unique(cells, return_inverse=True)
    size = len(places) if sparse else int(np.prod(shape))
    what = f"an output of shape {shape}, from num_tokens, num_bins or max_tokens,"
    check_fits(8 * size, what, "pass sparse=True, or use smaller batches")
    flat = np.zeros(size, dtype)
    if adds:
        np.add.at(flat, cells, flat.dtype.type(1) if weights is None else weights[kept])
    else:
        flat[cells] = 1
    if not sparse:
        return flat.reshape(shape)
    return Sparse._of(np.stack(np.unravel_index(places, shape), axis=1), flat, np.array(shape))


class CategoryEncoding(Layer):
    """Encodes integers from 0 to `num_tokens - 1`. Any other is an error.

    Args:
        num_tokens: The size of the output's last axis.
        output_mode: "one_hot" encodes each value; a last axis of size 1 is replaced. "multi_hot"
            and "count" encode each row, and take a vector for one row.
        sparse: Whether to return a `Sparse`.
        dtype: Of the output; float32 by default.
    """

    def __init__(
        self,
        num_tokens: int,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        *,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.num_tokens = checks.integer("num_tokens", num_tokens, 1, MOST_COLUMNS)
        self.output_mode, self.sparse = output_of(output_mode, sparse, MODES[1:])
        self.dtype = dtype_of(dtype, "float32")

    def __call__(self, inputs: Any, count_weights: Any = None) -> Any:
        """With "count", `count_weights` may say how much each of `inputs` counts."""
        ids = integers("inputs", inputs)
        if (outside := (ids.flat < 0) | (ids.flat >= self.num_tokens)).any():
            raise ValueError(
                f"inputs holds {ids.flat[outside][0]}, but num_tokens allows 0 to "
                f"{self.num_tokens - 1}; use IntegerLookup for other values"
            )
        weights = None
        if count_weights is not None:
            given = numbers("count_weights", count_weights)
            fits = given.form.shape == ids.form.shape and np.array_equal(given.edges(), ids.edges())
            if self.output_mode != "count" or not fits:
                raise ValueError("count_weights needs output_mode='count' and the shape of inputs")
            weights = given.flat.astype(self.dtype)
        return encoded(ids, self.output_mode, self.num_tokens, self.dtype, self.sparse, weights)
