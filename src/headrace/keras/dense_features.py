"""Feature columns as the first layer of a Keras model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Composite, unmasked
from headrace._core.data.extras import require
from headrace._core.data.machine import check_fits
from headrace.feature_column import config as column_config
from headrace.feature_column.columns import Column, DenseColumn, EmbeddingColumn, NumericColumn
from headrace.feature_column.dense import column_slices
from headrace.feature_column.embeddings import checked_table
from headrace.feature_column.encoding import INT32_MAX, encodable_columns, encoded_key

keras = require("keras", "keras")
ops = keras.ops

_ENCODE = (
    "feed the model ds.to_keras(feature_columns=columns), or "
    "hr.feature_column.encode_features(batch, columns)"
)


@dataclass(frozen=True)
class _UnsavedNormalizer:
    """Stands where a loaded column had a function, so that the function is not just skipped."""

    name: str

    def __call__(self, values: Any) -> NoReturn:
        raise ValueError(
            f"normalizer_fn {self.name!r} was not saved with the model; encode with columns made "
            "by your own code, or decorate a named function with "
            "keras.saving.register_keras_serializable() and import it before load_model"
        )


def _save_function(argument: str, function: Any) -> Any:
    """Only names and settings are saved, never code."""
    if isinstance(function, _UnsavedNormalizer):
        return function.name
    if argument == "initializer":
        # The weights are saved, so a model loads without its own initializer.
        is_built_in = type(function).__module__.startswith("keras.")
        return keras.initializers.serialize(function) if is_built_in else None
    if hasattr(function, "__name__"):
        name = keras.saving.get_registered_name(function)
        if keras.saving.get_registered_object(name) in (function, None):
            return name
    return f"<{type(function).__name__}>"


def _load_function(argument: str, saved: Any) -> Any:
    if argument == "initializer":
        return keras.initializers.get(saved)
    return keras.saving.get_registered_object(saved) or _UnsavedNormalizer(saved)


def _initializer(column: EmbeddingColumn) -> Any:
    initializer = column.initializer
    if initializer is None:
        return keras.initializers.TruncatedNormal(stddev=column.dimension**-0.5)
    if isinstance(initializer, keras.initializers.Initializer):
        return initializer

    def table(shape: Any, dtype: Any = None) -> Any:
        values = checked_table(column, initializer(tuple(shape), dtype=dtype), "initializer")
        return ops.convert_to_tensor(values.copy(), dtype)  # torch would train the caller's array.

    return table


def _pick(features: Any, column: DenseColumn) -> Any:
    """The column's input, as a tensor unless it is one already."""
    if not isinstance(features, Mapping):
        raise TypeError(f"DenseFeatures takes a dict of features, got {checks.brief(features)}")
    key = encoded_key(column)
    if key not in features:
        found = f"the input has {checks.brief(list(features))}"
        if key == column.name:
            raise ValueError(
                f"feature {key!r} is missing; {found}. Add it to the features, and if to_keras "
                "gets feature_columns, give it the same columns as the layer"
            )
        raise ValueError(
            f"column {column.name!r} needs a lookup, bucket, hash or normalizer_fn, which run in "
            f"the pipeline, but {found} and no {key!r} among its features; {_ENCODE}"
        )
    value = features[key]
    if isinstance(value, keras.KerasTensor) or ops.is_tensor(value):
        return value
    array = None if isinstance(value, Composite) else unmasked(value, f"features[{key!r}]")
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(
            f"feature {key!r} must be an array of numbers, got {checks.brief(value)}; text and "
            f"ragged rows need a categorical column, and then {_ENCODE}"
        )
    # Cast here, since JAX would cut int64 to 32 bits.
    is_numeric = isinstance(column, NumericColumn)
    return ops.convert_to_tensor(array.astype(np.float32) if is_numeric else array)


def _check_input(column: DenseColumn, tensor: Any) -> None:
    shape = tuple(tensor.shape)
    if isinstance(column, NumericColumn):
        if None not in shape[1:]:
            column._check_shape(shape)
    elif len(shape) != 2 or "int" not in keras.backend.standardize_dtype(tensor.dtype):
        raise ValueError(
            f"{encoded_key(column)!r} must be a matrix of integer ids, got {tensor.dtype} of shape "
            f"{shape}; build on the layer's make_inputs(), and {_ENCODE}"
        )


def _counts(column: DenseColumn, ids: Any) -> Any:
    rows, width = ids.shape[0], column._width
    if isinstance(rows, int):
        what, remedy = f"{rows} rows of {column.name!r}", "use embedding_column or smaller batches"
        if rows * width > INT32_MAX:
            raise ValueError(f"{what} have {rows * width} cells, over {INT32_MAX}; {remedy}")
        check_fits(4 * rows * width, f"a batch with {what}", remedy)
    # Adding into cells avoids a one-hot tensor of shape (rows, ids, width).
    cells = ops.maximum(ids, 0) + ops.arange(rows, dtype="int32")[:, None] * width
    present = ops.cast((ids >= 0) & (ids < width), "float32")
    counts = ops.segment_sum(ops.reshape(present, [-1]), ops.reshape(cells, [-1]), rows * width)
    return ops.reshape(counts, (rows, width))


def _embedded(column: EmbeddingColumn, table: Any, ids: Any) -> Any:
    present = (ids >= 0)[..., None]
    vectors = ops.cast(ops.take(table, ops.maximum(ids, 0), axis=0), "float32")
    vectors = ops.where(present, vectors, 0.0)
    if column.max_norm is not None:
        # The maximum comes before the root, whose gradient at 0 is infinite.
        squares = ops.sum(ops.square(vectors), axis=-1, keepdims=True)
        vectors = vectors * column.max_norm / ops.sqrt(ops.maximum(squares, column.max_norm**2))
    total = ops.sum(vectors, axis=1)
    if column.combiner == "sum":
        return total
    count = ops.maximum(ops.sum(ops.cast(present, "float32"), axis=1), 1.0)
    return total / (count if column.combiner == "mean" else ops.sqrt(count))


@keras.saving.register_keras_serializable(package="headrace")
class DenseFeatures(keras.layers.Layer):  # type: ignore[misc,name-defined]
    """Turns a dict of features into the matrix that `hr.feature_column.dense_features` gives.

    The input comes from `ds.to_keras(feature_columns=...)`. Numeric columns without a
    `normalizer_fn` also take raw features.

    Args:
        feature_columns: Numeric, bucketized, indicator and embedding columns.
        trainable: Whether the embeddings are trained.
        name: The layer's name.

    Attributes:
        feature_columns: The columns, in the order of the output.
    """

    def __init__(
        self,
        feature_columns: Iterable[Column],
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if name is not None:
            checks.text("name", name)
        super().__init__(trainable=checks.flag("trainable", trainable), name=name, **kwargs)
        self.feature_columns = tuple(encodable_columns("feature_columns", feature_columns))
        self._tables: list[Any] = []
        for column in self._embedding_columns():
            column._check_table_fits()

    def _embedding_columns(self) -> list[EmbeddingColumn]:
        return [column for column in self.feature_columns if isinstance(column, EmbeddingColumn)]

    @property
    def column_slices(self) -> dict[str, slice]:
        """Where each column lies along the last axis of the output, by name."""
        return column_slices(self.feature_columns)

    @property
    def embeddings(self) -> dict[str, Any]:
        """The variable of each embedding column, by name."""
        if not self.built:
            self.build(None)
        names = [column.name for column in self._embedding_columns()]
        return dict(zip(names, self._tables, strict=True))

    def make_inputs(self) -> dict[str, Any]:
        """A `keras.Input` for each encoded feature, on which to build a functional model."""
        inputs = {}
        for column in self.feature_columns:
            key = encoded_key(column)
            is_numeric = isinstance(column, NumericColumn)
            shape = column.shape if isinstance(column, NumericColumn) else (None,)
            dtype = "float32" if is_numeric else "int32"
            inputs[key] = keras.Input(shape, dtype=dtype, name=key.replace("/", "_"))
        return inputs

    def build(self, input_shape: Any = None) -> None:
        for column in self._embedding_columns()[len(self._tables) :]:
            table = self.add_weight(
                shape=column._table_shape,
                initializer=_initializer(column),
                trainable=column.trainable,
                autocast=False,
                name=column.name.replace("/", "_"),
            )
            self._tables.append(table)

    def __call__(self, features: Any, **kwargs: Any) -> Any:
        # Before Keras converts the input, which fails on any text and names no feature.
        picked = {}
        for column in self.feature_columns:
            picked[encoded_key(column)] = tensor = _pick(features, column)
            _check_input(column, tensor)
        return super().__call__(picked, **kwargs)

    def call(self, features: Mapping[str, Any]) -> Any:
        tables = iter(self._tables)
        parts = []
        for column in self.feature_columns:
            tensor = features[encoded_key(column)]
            if isinstance(column, NumericColumn):
                part = ops.reshape(tensor, (tensor.shape[0], column._width))
            elif isinstance(column, EmbeddingColumn):
                part = _embedded(column, next(tables), tensor)
            else:
                part = _counts(column, tensor)
            parts.append(ops.cast(part, self.compute_dtype))
        return ops.concatenate(parts, axis=1)

    def compute_output_shape(self, input_shape: Mapping[str, Any]) -> tuple[int | None, int]:
        rows = input_shape[encoded_key(self.feature_columns[0])][0]
        return rows, sum(column._width for column in self.feature_columns)

    def get_config(self) -> dict[str, Any]:
        columns = column_config.to_config(tuple(self.feature_columns), _save_function)
        return {**super().get_config(), "feature_columns": columns}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        columns = column_config.from_config(config["feature_columns"], _load_function)
        return cls(**{**config, "feature_columns": columns})
