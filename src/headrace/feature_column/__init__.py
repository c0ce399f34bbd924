"""TensorFlow's feature columns, for batches of NumPy arrays."""

from headrace.feature_column.constructors import (
    bucketized_column,
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    categorical_column_with_vocabulary_list,
    crossed_column,
    embedding_column,
    indicator_column,
    numeric_column,
)
from headrace.feature_column.dense import column_slices, dense_features
from headrace.feature_column.encoding import encode_features

__all__ = [
    "bucketized_column",
    "categorical_column_with_hash_bucket",
    "categorical_column_with_identity",
    "categorical_column_with_vocabulary_list",
    "column_slices",
    "crossed_column",
    "dense_features",
    "embedding_column",
    "encode_features",
    "indicator_column",
    "numeric_column",
]
