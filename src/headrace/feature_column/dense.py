"""All columns of a batch as one matrix."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.machine import check_fits
from headrace.feature_column import inputs
from headrace.feature_column.columns import Column, EmbeddingColumn, NumericColumn, sorted_columns
from headrace.feature_column.embeddings import checked_table, embed, initial_table
from headrace.feature_column.inputs import Bags, Features


def column_slices(columns: Iterable[Column]) -> dict[str, slice]:
    """Where each column lies along the last axis of the output, by name and in order."""
    slices, start = {}, 0
    for column in sorted_columns("columns", columns):
        slices[column.name] = slice(start, start + column._width)
        start += column._width
    return slices


def _tables(columns: Iterable[Column], given: Mapping[str, Any] | None) -> dict[str, Array]:
    embedded = {column.name: column for column in columns if isinstance(column, EmbeddingColumn)}
    if given is None:
        return {name: initial_table(column) for name, column in embedded.items()}
    if not isinstance(given, Mapping) or not embedded.keys() <= given.keys():
        raise ValueError(
            f"embeddings must be a dict with a table for each of {list(embedded)}, got "
            f"{checks.brief(given)}"
        )
    return {name: checked_table(embedded[name], given[name], "embeddings") for name in embedded}


def dense_features(
    features: Features, columns: Iterable[Column], *, embeddings: Mapping[str, Any] | None = None
) -> Array:
    """The float32 matrix of one batch, with the columns side by side in the order of their names.

    Args:
        features: Batches by name: arrays, lists, `Ragged` or `Sparse`. Unused ones are ignored.
        columns: Numeric, bucketized, indicator and embedding columns.
        embeddings: The table of every embedding column, by the column's name. Without them each
            column uses the untrained table that its initializer gives.
    """
    inputs.check_features(features)
    ordered = sorted_columns("columns", columns)
    parts: dict[str, Array | Bags] = {
        column.name: (column._values if isinstance(column, NumericColumn) else column._ids)(
            features
        )
        for column in ordered
    }
    rows = inputs.check_same_rows({name: len(part) for name, part in parts.items()})
    width = sum(column._width for column in ordered)
    widest = max(ordered, key=lambda column: column._width).name
    remedy = f"make {widest!r} narrower, or use smaller batches"
    check_fits(4 * max(rows, 1) * width, f"an output of shape {(rows, width)}", remedy)
    tables = _tables(ordered, embeddings)
    output = np.zeros((rows, width), np.float32)
    for column, place in zip(ordered, column_slices(ordered).values(), strict=True):
        part = parts[column.name]
        if not isinstance(part, Bags):
            output[:, place] = part.reshape(rows, column._width)
        elif isinstance(column, EmbeddingColumn):
            embed(column, tables[column.name], part, output[:, place])
        else:
            cells = part.rows() * width + place.start + part.values
            np.add.at(output.reshape(-1), cells, np.float32(1))
    return output
