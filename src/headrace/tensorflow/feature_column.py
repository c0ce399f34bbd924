"""`tf.feature_column`. The columns are headrace's own, so `to_keras` takes them too."""

from dataclasses import dataclass
from typing import Any

from headrace.feature_column import columns, constructors
from headrace.feature_column.constructors import (  # noqa: F401
    bucketized_column,
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    categorical_column_with_vocabulary_list,
    crossed_column,
    embedding_column,
    indicator_column,
)  # fmt: skip
from headrace.tensorflow import lookup
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import as_dtype, float32, int64, string
from headrace.tensorflow.io.examples import FixedLenFeature, VarLenFeature
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import wrap


@dataclass(frozen=True)
class _Normalizer:
    function: Function

    def __call__(self, values: Any) -> Any:
        return array(self.function(wrap(values)))


def numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = None,
    dtype: Any = float32,
    normalizer_fn: Any = None,
) -> Any:
    normalizer = _Normalizer(normalizer_fn) if callable(normalizer_fn) else normalizer_fn
    return constructors.numeric_column(key, shape, default_value, dtype, normalizer)


def categorical_column_with_vocabulary_file(
    key: str,
    vocabulary_file: Any,
    vocabulary_size: int | None = None,
    dtype: Any = string,
    default_value: int | None = None,
    num_oov_buckets: int = 0,
) -> Any:
    line, number = lookup.TextFileIndex.WHOLE_LINE, lookup.TextFileIndex.LINE_NUMBER
    file = lookup.TextFileInitializer(vocabulary_file, dtype, line, int64, number, vocabulary_size)
    words, default = file._columns[0].values, -1 if default_value is None else default_value
    return categorical_column_with_vocabulary_list(key, words, dtype, default, num_oov_buckets)


def _features(column: Any) -> list[tuple[str, Any]]:
    if isinstance(column, str):
        return [(column, VarLenFeature(string))]
    if isinstance(column, columns.NumericColumn):
        default = column.default_value
        if isinstance(default, int | float):
            for size in reversed(column.shape):
                default = (default,) * size
        return [(column.key, FixedLenFeature(column.shape, as_dtype(column.dtype), default))]
    if isinstance(column, columns.CrossedColumn):
        return [pair for part in column.keys for pair in _features(part)]
    if inner := getattr(column, "source_column", getattr(column, "categorical_column", None)):
        return _features(inner)
    return [(column.key, VarLenFeature(as_dtype(getattr(column, "dtype", int64))))]


def make_parse_example_spec(feature_columns: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for column in feature_columns:
        if not isinstance(column, columns.Column):
            raise ValueError(f"feature_columns must hold columns, got a {type(column).__name__}")
        for key, feature in _features(column):
            if found.setdefault(key, feature) != feature:
                raise ValueError(f"{key!r} is parsed both as {found[key]} and as {feature}")
    return found


__getattr__ = out_of_scope(__name__)
