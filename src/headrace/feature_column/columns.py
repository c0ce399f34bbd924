"""What each kind of column does to a batch. Fields are named as the constructors' arguments."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.machine import check_fits
from headrace._core.data.spec import DType
from headrace.feature_column import hashing, inputs
from headrace.feature_column.inputs import Bags, Features
from headrace.feature_column.vocabulary import Vocabulary


class Column(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """TensorFlow's name for the column, which decides its place in the output."""


class CategoricalColumn(Column):
    @property
    @abstractmethod
    def _id_count(self) -> int:
        """Valid ids are below this."""

    @abstractmethod
    def _ids(self, features: Features) -> Bags:
        """The int64 ids of each row. Unknown values may have ids outside the valid range."""


@dataclass(frozen=True)
class NumericColumn(Column):
    key: str
    shape: tuple[int, ...]
    default_value: Any
    dtype: DType
    normalizer_fn: Callable[[Any], Any] | None

    @property
    def name(self) -> str:
        return self.key

    @property
    def _width(self) -> int:
        return math.prod(self.shape)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if not shape or math.prod(shape[1:]) != self._width:
            raise ValueError(
                f"feature {self.key!r} has the shape {shape}, but its numeric_column expects "
                f"{('batch', *self.shape)}; correct shape=, or batch the dataset once"
            )

    def _values(self, features: Features) -> Array:
        """A new float32 array of shape (rows, *shape)."""
        values = inputs.fetch(features, self.key)
        if not isinstance(values, np.ndarray):
            raise TypeError(
                f"feature {self.key!r} is {type(values).__name__}, but numeric_column needs a "
                "dense array; call to_dense() on it"
            )
        rows = len(values)
        if self.normalizer_fn is not None:
            # A copy, since other columns may read the feature that the function changes in place.
            values = (values[:, None] if values.ndim == 1 else values).copy()
            values = np.asarray(self.normalizer_fn(values))
            if values.shape[:1] != (rows,):
                raise ValueError(
                    f"normalizer_fn of {self.key!r} must return {rows} rows, one for each that "
                    f"it was given; got {checks.brief(values)}"
                )
        if values.dtype.kind == "c" or not np.can_cast(values.dtype, np.float32, "same_kind"):
            raise TypeError(
                f"feature {self.key!r} must hold real numbers for numeric_column, got "
                f"{checks.brief(values)}; for text, use a categorical column"
            )
        self._check_shape(values.shape)
        return values.astype(np.float32).reshape(rows, *self.shape)


@dataclass(frozen=True)
class BucketizedColumn(CategoricalColumn):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"{self.source_column.name}_bucketized"

    @property
    def _id_count(self) -> int:
        return (len(self.boundaries) + 1) * self.source_column._width

    @property
    def _width(self) -> int:
        return self._id_count

    @functools.cached_property
    def _edges(self) -> Array:
        return inputs.as_float32(self.boundaries)

    def _ids(self, features: Features) -> Bags:
        buckets = self._edges.searchsorted(self.source_column._values(features), "right")
        rows, width = buckets.shape
        ids = buckets + np.arange(width) * (len(self.boundaries) + 1)
        return Bags(ids.reshape(-1), np.full(rows, width), width)


def _categories_like(features: Features, key: str, dtype: DType, remedy: str) -> Bags:
    bags = inputs.categories(features, key)
    if len(bags.values) and inputs.is_text(bags.values) != (dtype in (str, bytes)):
        kinds = ("text", "integers") if inputs.is_text(bags.values) else ("integers", "text")
        raise TypeError(
            f"feature {key!r} holds {kinds[0]}, but its column expects {kinds[1]}; {remedy}"
        )
    return bags


@dataclass(frozen=True)
class VocabularyColumn(CategoricalColumn):
    key: str
    vocabulary_list: tuple[str | int, ...] = field(repr=False)
    dtype: DType
    default_value: int
    num_oov_buckets: int

    @property
    def name(self) -> str:
        return self.key

    @property
    def _id_count(self) -> int:
        return len(self.vocabulary_list) + self.num_oov_buckets

    @functools.cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.vocabulary_list)

    def _ids(self, features: Features) -> Bags:
        bags = _categories_like(features, self.key, self.dtype, "cast it or vocabulary_list")
        ids = self._vocabulary.find(bags.values)
        unknown = ids < 0
        if self.num_oov_buckets:
            buckets = hashing.buckets(bags.values[unknown], self.num_oov_buckets)
            ids[unknown] = len(self.vocabulary_list) + buckets
        else:
            ids[unknown] = self.default_value
        return bags.holding(ids)


@dataclass(frozen=True)
class IdentityColumn(CategoricalColumn):
    key: str
    num_buckets: int
    default_value: int | None

    @property
    def name(self) -> str:
        return self.key

    @property
    def _id_count(self) -> int:
        return self.num_buckets

    def _ids(self, features: Features) -> Bags:
        bags = _categories_like(features, self.key, np.dtype(np.int64), "use a vocabulary or hash")
        if self.default_value is None:
            return bags
        valid = (bags.values >= 0) & (bags.values < self.num_buckets)
        return bags.holding(np.where(valid, bags.values, self.default_value))


@dataclass(frozen=True)
class HashedColumn(CategoricalColumn):
    key: str
    hash_bucket_size: int
    dtype: DType

    @property
    def name(self) -> str:
        return self.key

    @property
    def _id_count(self) -> int:
        return self.hash_bucket_size

    def _ids(self, features: Features) -> Bags:
        bags = _categories_like(features, self.key, self.dtype, "set dtype= to str or np.int64")
        return bags.holding(hashing.buckets(bags.values, self.hash_bucket_size))


@dataclass(frozen=True)
class CrossedColumn(CategoricalColumn):
    keys: tuple[str | CategoricalColumn, ...]
    hash_bucket_size: int
    hash_key: int | None

    def _leaves(self) -> list[tuple[str, str | CategoricalColumn]]:
        """The keys with their names. A cross within a cross only contributes its keys."""
        leaves = []
        for key in self.keys:
            if isinstance(key, CrossedColumn):
                leaves += key._leaves()
            else:
                leaves.append((key if isinstance(key, str) else key.name, key))
        return leaves

    @property
    def name(self) -> str:
        return "_X_".join(sorted(name for name, _ in self._leaves()))

    @property
    def _id_count(self) -> int:
        return self.hash_bucket_size

    def _factors(self, features: Features) -> list[Bags]:
        """The values to cross, in TensorFlow's order: dense features come last."""
        sparse: list[Bags] = []
        dense: list[Bags] = []
        rows = {}
        for name, key in self._leaves():
            if isinstance(key, str):
                bags = inputs.categories(features, key, drop_padding=False)
                (sparse if bags.width is None else dense).append(bags)
            else:
                sparse.append(bags := key._ids(features))
            rows[name] = len(bags)
        inputs.check_same_rows(rows)
        return sparse + dense

    def _ids(self, features: Features) -> Bags:
        factors = self._factors(features)
        # Counted in floats, which cannot wrap around.
        counts = np.prod([bags.lengths for bags in factors], axis=0, dtype=np.float64)
        size = int(min(float(counts.sum()), 1e30))
        check_fits(64 * size, f"the cross {self.name!r}", "cross fewer values in each row")
        lengths = (counts > 0).astype(np.int64)
        hashes = np.full(lengths.sum(), self.hash_key or 0xDECAFCAFFE, np.uint64)
        for bags in factors:
            text = inputs.is_text(bags.values)
            codes = hashing.fingerprints(bags.values) if text else bags.values.astype(np.uint64)
            # Each combination so far is continued by each value of its row.
            repeats = np.repeat(bags.lengths, lengths)
            longer = Bags(np.repeat(hashes, repeats), repeats, None)
            lengths = lengths * bags.lengths
            picks = np.repeat(bags.starts(), lengths) + longer.places()
            hashes = hashing.fingerprint_cat(longer.values, codes[picks])
        widths = [bags.width for bags in factors if bags.width is not None]
        width = math.prod(widths) if len(widths) == len(factors) else None
        return Bags((hashes % np.uint64(self.hash_bucket_size)).astype(np.int64), lengths, width)


@dataclass(frozen=True)
class IndicatorColumn(Column):
    categorical_column: CategoricalColumn

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_indicator"

    @property
    def _width(self) -> int:
        return self.categorical_column._id_count

    def _ids(self, features: Features) -> Bags:
        bags = self.categorical_column._ids(features)
        return bags.where((bags.values >= 0) & (bags.values < self._width))


@dataclass(frozen=True)
class EmbeddingColumn(Column):
    categorical_column: CategoricalColumn
    dimension: int
    combiner: str
    initializer: Callable[..., Any] | None
    max_norm: float | None
    trainable: bool

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    @property
    def _width(self) -> int:
        return self.dimension

    @property
    def _table_shape(self) -> tuple[int, int]:
        return self.categorical_column._id_count, self.dimension

    def _check_table_fits(self) -> None:
        what = f"the table of {self.name!r}, of shape {self._table_shape},"
        check_fits(4 * math.prod(self._table_shape), what, "use fewer buckets or dimensions")

    def _ids(self, features: Features) -> Bags:
        bags = self.categorical_column._ids(features)
        if (largest := bags.values.max(initial=0)) >= self._table_shape[0]:
            raise ValueError(
                f"{self.name!r} has rows for ids below {self._table_shape[0]}, got {largest}; give "
                "its categorical column more buckets, or a default_value in that range"
            )
        return bags.where(bags.values >= 0)


DenseColumn = NumericColumn | BucketizedColumn | IndicatorColumn | EmbeddingColumn


def sorted_columns(argument: str, columns: Any) -> list[DenseColumn]:
    """The columns of a model, checked and in the order of its input."""
    if isinstance(columns, Column):
        columns = [columns]
    if not np.iterable(columns) or isinstance(columns, str | Mapping):
        raise TypeError(f"{argument} must be a list of columns, got {checks.brief(columns)}")
    by_name: dict[str, DenseColumn] = {}
    for column in columns:
        if not isinstance(column, DenseColumn):
            if isinstance(column, CategoricalColumn):
                raise ValueError(
                    f"{argument} holds the categorical column {column.name!r}; wrap it in "
                    "indicator_column or embedding_column"
                )
            raise TypeError(
                f"{argument} must hold columns from hr.feature_column, got {checks.brief(column)}"
            )
        if column.name in by_name:
            raise ValueError(
                f"{argument} has two columns named {column.name!r}; drop one, or copy its "
                "feature to another key"
            )
        by_name[column.name] = column
    if not by_name:
        raise ValueError(f"{argument} must hold at least one column")
    return [by_name[name] for name in sorted(by_name)]
