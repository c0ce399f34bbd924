"""`tf.ragged`."""

import itertools
from typing import Any

import numpy as np

from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace.tensorflow import nest
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import int64
from headrace.tensorflow.making import counts
from headrace.tensorflow.picking import masked_rows
from headrace.tensorflow.ragged_tensor import RaggedTensor, columns, held, row_ids
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.shaping import axis_of, parts_of, stacked_ragged
from headrace.tensorflow.tensor import Value
from headrace.tensorflow.wrapping import op

RaggedTensorValue = Ragged  # What `as_numpy_iterator` gives.


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


@op
def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    row_splits_dtype: Any = int64,
) -> Any:
    if isinstance(pylist, Value):
        raise TypeError("pylist must be nested lists; use tf.RaggedTensor.from_tensor")
    levels, items = list[Any](), pylist
    while _is_row(items) and len(levels) != ragged_rank and any(map(_is_row, items)):
        if not all(map(_is_row, items)):
            raise ValueError("all values of pylist must be nested equally deep")
        levels.append(np.array(list(map(len, items)), np.int64))
        items = list(itertools.chain.from_iterable(items))
    values = array(items, dtype)
    while len(levels) < (ragged_rank or 0):
        if len(items):
            raise ValueError(f"pylist is not nested deeply enough for ragged_rank={ragged_rank}")
        levels.append(np.zeros(0, np.int64))
    if inner_shape is not None:
        if ragged_rank is None:
            del levels[len(levels) - len(inner_shape) :]
        values = values.reshape(int(levels[-1].sum()) if levels else -1, *inner_shape)
    for lengths in reversed(levels):
        values = Ragged._of(values, counts(offsets_of(lengths), row_splits_dtype))
    return values


@op
def boolean_mask(data: Any, mask: Any) -> Any:
    return masked_rows(held(data), held(mask, bool))


@op
def stack(values: Any, axis: Any = 0) -> Any:
    parts = parts_of(values if isinstance(values, list | tuple) else [values])
    rank = len(parts[0].shape)
    return stacked_ragged(parts, axis_of(axis, rank + 1)) if rank else np.stack(parts)


@op
def range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    row_splits_dtype: Any = int64,
) -> Any:
    given = [
        array(v, dtype)
        for v in ((0, starts, deltas) if limits is None else (starts, limits, deltas))
    ]
    stored = max((v.dtype for v in given), key=lambda found: (found.kind == "f", found.itemsize))
    first, stop, step = np.broadcast_arrays(*(np.atleast_1d(v).astype(stored) for v in given))
    if not step.all():
        raise ValueError("deltas must not be 0")
    offsets = offsets_of(np.maximum(np.ceil((stop - first) / step), 0).astype(np.int64))
    rows = Ragged._of(np.empty(offsets[-1], stored), counts(offsets, row_splits_dtype))
    ids = row_ids(rows)
    rows.values[:] = first[ids] + columns(rows) * step[ids]
    return rows


def map_flat_values(op: Any, *args: Any, **kwargs: Any) -> Any:
    ragged = [leaf for leaf in nest.flatten((args, kwargs)) if type(leaf) is RaggedTensor]
    if not ragged:
        return op(*args, **kwargs)
    for other in ragged[1:]:
        splits = zip(ragged[0].nested_row_splits, other.nested_row_splits, strict=True)
        if not all(np.array_equal(*pair) for pair in splits):
            raise ValueError("the rows of the ragged tensors differ in length")
    args, kwargs = nest.map_structure(lambda x: getattr(x, "flat_values", x), (args, kwargs))
    return ragged[0].with_flat_values(op(*args, **kwargs))


@op
def row_splits_to_segment_ids(splits: Any, out_type: Any = int64) -> Any:
    return counts(row_ids(Ragged._of(None, array(splits))), out_type)


@op
def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = int64
) -> Any:
    sizes = np.bincount(array(segment_ids).astype(np.int64), minlength=int(num_segments or 0))
    return counts(offsets_of(sizes), out_type)


__getattr__ = out_of_scope(__name__)
