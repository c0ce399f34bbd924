"""The half of a column's work that runs in the pipeline, and leaves only numbers for the model."""

from collections.abc import Iterable

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.data.machine import check_fits
from headrace.feature_column import inputs
from headrace.feature_column.columns import (
    Column,
    DenseColumn,
    EmbeddingColumn,
    NumericColumn,
    sorted_columns,
)
from headrace.feature_column.inputs import Bags, Features

INT32_MAX = 2**31 - 1
_LEAST_RAGGED_WIDTH = 8


def encoded_key(column: DenseColumn) -> str:
    """The column's key in an encoded batch, which tells encoded values from raw ones."""
    if isinstance(column, NumericColumn) and column.normalizer_fn is None:
        return column.key
    return f"{column.name}__encoded"


def encodable_columns(argument: str, columns: Iterable[Column]) -> list[DenseColumn]:
    """As `sorted_columns`, but only for columns whose ids fit the int32 that JAX keeps."""
    found = sorted_columns(argument, columns)
    keys = set()
    for column in found:
        count = column._table_shape[0] if isinstance(column, EmbeddingColumn) else column._width
        if count > INT32_MAX:
            raise ValueError(
                f"column {column.name!r} has {count} buckets or values, but a model takes at "
                f"most {INT32_MAX}; use fewer: lower its shape, num_buckets, hash_bucket_size or "
                "num_oov_buckets"
            )
        if (key := encoded_key(column)) in keys:
            raise ValueError(f"the feature name {key!r} is taken by another column; rename it")
        keys.add(key)
    return found


def _padded(name: str, bags: Bags) -> Array:
    longest = bags.width
    if longest is None:
        longest = int(bags.lengths.max(initial=_LEAST_RAGGED_WIDTH))
    # Every new shape makes JAX compile the model again, so widths are powers of two.
    width = 1 << max(longest - 1, 0).bit_length()
    what = f"padding {name!r} to {width} ids a row"
    check_fits(4 * len(bags) * width, what, "cut the longest rows, or use smaller batches")
    ids = np.full((len(bags), width), -1, np.int32)
    ids[bags.rows(), bags.places()] = bags.values
    return ids


def encode_features(features: Features, columns: Iterable[Column]) -> dict[str, Array]:
    """Do the lookups, hashes, crosses and normalizers of one batch, for `hr.keras.DenseFeatures`.

    Returns:
        One array for each column, and nothing else. A numeric column gives float32 values. Any
        other gives a matrix of int32 ids, padded with -1 to a width that is a power of two.
    """
    inputs.check_features(features)
    encoded, rows = {}, {}
    for column in encodable_columns("columns", columns):
        if isinstance(column, NumericColumn):
            array = column._values(features)
        else:
            array = _padded(column.name, column._ids(features))
        encoded[encoded_key(column)], rows[column.name] = array, len(array)
    inputs.check_same_rows(rows)
    return encoded
