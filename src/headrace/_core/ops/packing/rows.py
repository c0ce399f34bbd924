"""Copying placed tokens into packed rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.data import _native, nest
from headrace._core.data.block import Block
from headrace._core.data.elements import Array
from headrace._core.data.spans import offsets_of
from headrace._core.ops.packing.placement import Placement


def packed_rows(
    fields: Sequence[tuple[str, Array, Array]], placed: Placement, length: int
) -> Block:
    """Each field is a key, the tokens of all documents, and what pads them."""
    count = placed.row_count
    firsts = np.searchsorted(placed.rows, placed.rows)  # For each segment, its row's first.
    offsets = offsets_of(placed.lengths)
    places = placed.rows * length + offsets[:-1] - offsets[firsts]
    is_full = offsets[-1] == count * length

    def laid_out(values: Array, starts: Array, filler: Any) -> Array:
        if is_full and (starts == places).all():
            return values[: count * length].reshape(count, length, *values.shape[1:])
        target = np.empty((count * length, *values.shape[1:]), values.dtype)
        if not is_full:
            target[...] = filler
        _native.copy_spans(np.ascontiguousarray(values), starts, target, places, placed.lengths)
        return target.reshape(count, length, *values.shape[1:])

    rows = {key: laid_out(values, placed.starts, filler) for key, values, filler in fields}
    segments = rows["segment_ids"] = (np.empty if is_full else np.zeros)((count, length), np.int32)
    _native.fill_spans(segments, places, placed.lengths, np.arange(1, len(firsts) + 1) - firsts)
    ramp = np.arange(placed.lengths.max(), dtype=np.int32)
    rows["position_ids"] = laid_out(ramp, np.zeros_like(places), 0)
    columns, structure = nest.flatten(rows)
    return Block(structure, columns, count)
