"""The functions that make columns: argument checks and docstrings."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, KeysView, ValuesView
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import unmasked
from headrace._core.data.spec import DType, as_dtype, dtype_name
from headrace.feature_column.columns import (
    BucketizedColumn,
    CategoricalColumn,
    CrossedColumn,
    EmbeddingColumn,
    HashedColumn,
    IdentityColumn,
    IndicatorColumn,
    NumericColumn,
    VocabularyColumn,
)
from headrace.feature_column.hashing import as_bytes

_MOST_CROSSED_KEYS = 64


def _count(name: str, value: Any) -> int:
    return checks.integer(name, value, 1, checks.INT64_MAX)


def real(name: str, value: Any) -> float:
    if isinstance(value, int | np.integer):
        return float(checks.int64(name, value))
    if not isinstance(value, float | np.floating):
        raise TypeError(f"{name} must be a number, got {checks.brief(value)}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, got nan")
    return float(value)


def _category_dtype(value: Any) -> DType:
    dtype = as_dtype("dtype", value)
    if isinstance(dtype, np.dtype) and dtype.kind not in "iu":
        raise ValueError(f"dtype must be str, bytes or an integer dtype, got {dtype}")
    return dtype


def _categorical(value: Any) -> CategoricalColumn:
    if not isinstance(value, CategoricalColumn):
        raise TypeError(
            "categorical_column must be a categorical, bucketized or crossed column, got "
            f"{checks.brief(value)}"
        )
    return value


def _default_value(value: Any, shape: tuple[int, ...]) -> Any:
    def frozen(item: Any) -> Any:
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    if value is None:
        return None
    try:
        array = unmasked(value, "default_value")
        if array.dtype.kind in "iuf" and array.shape in ((), shape):
            return frozen(array.tolist())
    except ValueError:  # Uneven lists, masked values or a huge range.
        pass
    raise ValueError(
        f"default_value must be a number, or numbers of shape {shape}; got {checks.brief(value)}"
    )


def numeric_column(
    key: str,
    shape: Any = (1,),
    default_value: Any = None,
    dtype: Any = np.float32,
    normalizer_fn: Callable[[Any], Any] | None = None,
) -> NumericColumn:
    """Numbers, cast to float32.

    Args:
        key: The feature's name.
        shape: The shape of one row.
        default_value: Kept for parsers. As in TensorFlow, it does not replace a missing feature.
        dtype: Kept for parsers. The feature may have any real dtype.
        normalizer_fn: Called before the cast on a NumPy batch that has at least two axes.
    """
    sizes = [shape] if isinstance(shape, int | np.integer) else checks.sequence("shape", shape)
    if len(sizes) > 31:
        raise ValueError(f"shape must have at most 31 axes, got {len(sizes)}")
    row_shape = tuple(_count("shape", size) for size in sizes)
    kind = as_dtype("dtype", dtype)
    if not isinstance(kind, np.dtype) or kind.kind not in "iuf":
        raise ValueError(f"dtype must be an integer or float dtype, got {dtype_name(kind)}")
    if normalizer_fn is not None:
        checks.function("normalizer_fn", normalizer_fn)
    default = _default_value(default_value, row_shape)
    return NumericColumn(checks.text("key", key), row_shape, default, kind, normalizer_fn)


def bucketized_column(source_column: NumericColumn, boundaries: Any) -> BucketizedColumn:
    """The bucket of each number, one-hot. A boundary belongs to the bucket above it."""
    if not isinstance(source_column, NumericColumn):
        raise TypeError(
            f"source_column must be a numeric_column, got {checks.brief(source_column)}"
        )
    if len(source_column.shape) != 1:
        raise ValueError(f"source_column must have a shape of one axis, got {source_column.shape}")
    edges = tuple(real("boundaries", edge) for edge in checks.sequence("boundaries", boundaries))
    if not edges or any(low >= high for low, high in itertools.pairwise(edges)):
        raise ValueError(
            f"boundaries must be one or more rising numbers, got {checks.brief(boundaries)}"
        )
    return BucketizedColumn(source_column, edges)


def _vocabulary(value: Any) -> tuple[str | int, ...]:
    if isinstance(value, KeysView | ValuesView):
        value = list(value)
    items = checks.sequence(
        "vocabulary_list", np.asarray(value) if hasattr(value, "__array__") else value
    )
    words: tuple[str | int, ...]
    if not items:
        raise ValueError("vocabulary_list must hold at least one value")
    if all(isinstance(item, str | bytes) for item in items):
        words = tuple(as_bytes(item).decode("utf-8", "surrogateescape") for item in items)
    elif all(isinstance(item, int | np.integer) for item in items):
        words = tuple(checks.int64("vocabulary_list", item) for item in items)
    else:
        raise TypeError(
            f"vocabulary_list must hold only text or only integers, got {checks.brief(value)}"
        )
    word, count = collections.Counter(words).most_common(1)[0]
    if count > 1:
        raise ValueError(f"vocabulary_list holds {checks.brief(word)} {count} times; keep one")
    return words


def categorical_column_with_vocabulary_list(
    key: str,
    vocabulary_list: Iterable[Any],
    dtype: Any = None,
    default_value: int = -1,
    num_oov_buckets: int = 0,
) -> VocabularyColumn:
    """The place of each value in a list.

    Args:
        key: The feature's name.
        vocabulary_list: Distinct strings or integers. Text matches as UTF-8, `str` or `bytes`.
        dtype: If given, it must agree with the list.
        default_value: The id of other values. With -1 they add nothing to the output.
        num_oov_buckets: Instead, hash other values into this many ids after those of the list.
    """
    words = _vocabulary(vocabulary_list)
    is_text = isinstance(words[0], str)
    kind = _category_dtype((str if is_text else np.int64) if dtype is None else dtype)
    if is_text == isinstance(kind, np.dtype):
        raise ValueError(
            f"dtype is {dtype_name(kind)}, but vocabulary_list holds {checks.brief(words[0])}; "
            "leave dtype out"
        )
    default = checks.int64("default_value", default_value)
    buckets = checks.integer("num_oov_buckets", num_oov_buckets, 0, checks.INT64_MAX - len(words))
    if buckets and default != -1:
        raise ValueError(f"give default_value ({default}) or num_oov_buckets ({buckets}), not both")
    return VocabularyColumn(checks.text("key", key), words, kind, default, buckets)


def categorical_column_with_identity(
    key: str, num_buckets: int, default_value: int | None = None
) -> IdentityColumn:
    """Integers in `range(num_buckets)` as their own ids. Others get `default_value`, if given."""
    buckets = _count("num_buckets", num_buckets)
    if default_value is not None:
        default_value = checks.integer("default_value", default_value, 0, buckets - 1)
    return IdentityColumn(checks.text("key", key), buckets, default_value)


def categorical_column_with_hash_bucket(
    key: str, hash_bucket_size: int, dtype: Any = str
) -> HashedColumn:
    """The FarmHash of each value, modulo `hash_bucket_size`. Integers need an integer `dtype`."""
    buckets = _count("hash_bucket_size", hash_bucket_size)
    return HashedColumn(checks.text("key", key), buckets, _category_dtype(dtype))


def crossed_column(
    keys: Iterable[str | CategoricalColumn], hash_bucket_size: int, hash_key: int | None = None
) -> CrossedColumn:
    """The hash of every combination of a row's values, modulo `hash_bucket_size`.

    Args:
        keys: Two or more feature names, or categorical columns other than hashed ones.
        hash_bucket_size: The number of ids.
        hash_key: Where the hash starts. None and 0 mean TensorFlow's default.
    """
    parts = tuple(checks.sequence("keys", keys))
    if len(parts) < 2:
        raise ValueError(f"keys must hold at least two features, got {checks.brief(keys)}")
    for part in parts:
        if isinstance(part, HashedColumn):
            raise ValueError(f"keys holds a hashed column; cross the name {part.key!r} instead")
        if not isinstance(part, str | CategoricalColumn):
            raise TypeError(
                f"keys must hold feature names and categorical columns, got {checks.brief(part)}"
            )
    if hash_key is not None:
        hash_key = checks.integer("hash_key", hash_key, checks.INT64_MIN, 2**64 - 1) % 2**64
    column = CrossedColumn(parts, _count("hash_bucket_size", hash_bucket_size), hash_key)
    if (count := len(column._leaves())) > _MOST_CROSSED_KEYS:
        raise ValueError(f"keys must hold at most {_MOST_CROSSED_KEYS} features, got {count}")
    return column


def indicator_column(categorical_column: CategoricalColumn) -> IndicatorColumn:
    """How often each id occurs in a row."""
    return IndicatorColumn(_categorical(categorical_column))


def embedding_column(
    categorical_column: CategoricalColumn,
    dimension: int,
    combiner: str = "mean",
    initializer: Callable[..., Any] | None = None,
    ckpt_to_load_from: None = None,
    tensor_name_in_ckpt: None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:
    """A vector for each id, combined over the row. A row without ids gives zeros.

    Args:
        categorical_column: The ids.
        dimension: The length of a vector.
        combiner: "sum", "mean", or "sqrtn" for the sum over the square root of the count.
        initializer: Called as `initializer(shape, dtype=...)` for the first table. The default is
            a truncated normal with the deviation `1 / sqrt(dimension)`.
        ckpt_to_load_from: Must be None: TensorFlow's checkpoints are not read.
        tensor_name_in_ckpt: Must be None.
        max_norm: Longer vectors are scaled to this length before they are combined.
        trainable: Whether `DenseFeatures` trains the table.
        use_safe_embedding_lookup: Without effect: empty rows and negative ids are always allowed.
    """
    if checks.text("combiner", combiner) not in ("mean", "sqrtn", "sum"):
        raise ValueError(f"combiner must be 'mean', 'sqrtn' or 'sum', got {checks.brief(combiner)}")
    if initializer is not None:
        checks.function("initializer", initializer)
    if ckpt_to_load_from is not None or tensor_name_in_ckpt is not None:
        raise ValueError(
            "ckpt_to_load_from and tensor_name_in_ckpt must be None; export the table with "
            "tf.train.load_variable, and pass initializer=lambda shape, dtype: table"
        )
    if max_norm is not None and not 0 < (max_norm := real("max_norm", max_norm)) < 1e30:
        raise ValueError(f"max_norm must be above 0 and below 1e30, or None; got {max_norm}")
    checks.flag("use_safe_embedding_lookup", use_safe_embedding_lookup)
    return EmbeddingColumn(
        _categorical(categorical_column),
        _count("dimension", dimension),
        combiner,
        initializer,
        max_norm,
        checks.flag("trainable", trainable),
    )
