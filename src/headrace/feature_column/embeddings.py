"""Embedding tables in NumPy."""

import functools
import zlib
from typing import Any

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.data.machine import check_fits
from headrace.feature_column.columns import EmbeddingColumn
from headrace.feature_column.hashing import as_bytes
from headrace.feature_column.inputs import Bags


def checked_table(column: EmbeddingColumn, table: Any, source: str) -> Array:
    if hasattr(table, "detach"):  # NumPy refuses a torch tensor that is trained, or on a GPU.
        table = table.detach().cpu().numpy()
    array = np.asarray(table)
    if array.shape != column._table_shape or array.dtype.kind not in "iuf":
        raise ValueError(
            f"{source} must give {column.name!r} numbers of shape {column._table_shape}, got "
            f"{array.dtype} of shape {array.shape}"
        )
    return array


def _truncated_normal(column: EmbeddingColumn) -> Array:
    generator = np.random.default_rng(zlib.crc32(as_bytes(column.name)))
    table = generator.standard_normal(column._table_shape, np.float32)
    cells = table.reshape(-1)
    redraw = np.flatnonzero((cells < -2) | (cells > 2))
    while len(redraw):
        cells[redraw] = generator.standard_normal(len(redraw), np.float32)
        redraw = redraw[abs(cells[redraw]) > 2]
    table *= np.float32(column.dimension**-0.5)
    return table


def initial_table(column: EmbeddingColumn) -> Array:
    """The untrained table. It stays with the column, so that every batch sees the same one."""
    cache: dict[str, Array] = vars(column)
    if "_table" not in cache:
        column._check_table_fits()
        if column.initializer is None:
            table = _truncated_normal(column)
        else:
            table = column.initializer(column._table_shape, dtype="float32")
        cache.setdefault("_table", checked_table(column, table, "initializer"))
    return cache["_table"]


def _combine_equal_rows(vectors: Array, combiner: str) -> Array:
    """Reduce (count, rows, dimension), in the order in which TensorFlow's CPU kernel rounds."""
    count = len(vectors)
    head = count if count < 10 else (count - 2) % 8 + 2
    total: Array = functools.reduce(np.add, vectors[:head])
    for start in range(head, count, 8):
        total = total + functools.reduce(np.add, vectors[start : start + 8])
    divisor = np.float32({"sum": 1, "mean": count, "sqrtn": count**0.5}[combiner])
    return total * (np.float32(1) / divisor) if count < 10 else total / divisor


def embed(column: EmbeddingColumn, table: Array, bags: Bags, out: Array) -> None:
    """Write each row's combined vector into `out`, leaving rows without ids as they are."""
    size = 12 * len(bags.values) * column.dimension
    check_fits(size, f"looking up {column.name!r}", "use smaller batches")
    starts = bags.starts()
    for count in np.unique(bags.lengths[bags.lengths > 0]).tolist():
        rows = np.flatnonzero(bags.lengths == count)
        ids = bags.values[starts[rows] + np.arange(count)[:, None]]
        vectors = table[ids].astype(np.float32, copy=False)
        if column.max_norm is not None:
            limit = np.float32(column.max_norm)
            norms = np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))
            vectors = vectors * limit / np.maximum(norms, limit)
        out[rows] = _combine_equal_rows(vectors, column.combiner)
