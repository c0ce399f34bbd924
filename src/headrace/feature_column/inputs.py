"""Reading one feature out of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.data import _native, checks
from headrace._core.data.elements import Array, object_array, refuse_huge_range, unmasked
from headrace._core.data.machine import check_fits
from headrace._core.data.ragged import Ragged
from headrace._core.data.sparse import Sparse

Features = Mapping[str, Any]


@dataclass(frozen=True)
class Bags:
    """Any number of values for each row, end to end.

    `width` is the most that a row could hold, where the feature's shape tells.
    """

    values: Array
    lengths: Array
    width: int | None

    def __len__(self) -> int:
        return len(self.lengths)

    def rows(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def starts(self) -> Array:
        starts: Array = np.cumsum(self.lengths) - self.lengths
        return starts

    def places(self) -> Array:
        """The place of each value in its row."""
        places: Array = np.arange(len(self.values)) - np.repeat(self.starts(), self.lengths)
        return places

    def holding(self, values: Array) -> "Bags":
        return Bags(values, self.lengths, self.width)

    def where(self, keep: Array) -> "Bags":
        if keep.all():
            return self
        lengths = np.bincount(self.rows()[keep], minlength=len(self))
        return Bags(self.values[keep], lengths, self.width)


def check_features(features: Any) -> None:
    if not isinstance(features, Mapping):
        raise TypeError(
            f"features must be a dict from feature names to batches, got {checks.brief(features)}"
        )


def as_array(value: Any, argument: str, title: str) -> Array:
    refuse_huge_range(value, argument)
    if isinstance(value, np.ndarray):
        return unmasked(value, argument)
    try:
        # NumPy's own strings would each take the room of the longest.
        if isinstance(value, list) and value and all(isinstance(v, str | bytes) for v in value):
            return object_array(value)
        array = np.asarray(value)
    except UnicodeDecodeError:  # A list that mixes str with bytes beyond ASCII.
        array = np.array(value, object)
    except ValueError:
        raise ValueError(
            f"{title} has rows of different lengths; pass hr.Ragged.from_rows(rows)"
        ) from None
    # NumPy would drop final NULs, and turn numbers to text.
    return np.array(value, object) if array.dtype.kind in "SU" else array


def as_float32(values: Any) -> Array:
    """TensorFlow compares values with boundaries in float32."""
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def fetch(features: Features, key: str) -> Array | Ragged | Sparse:
    check_features(features)
    if key not in features:
        raise ValueError(
            f"feature {key!r} is missing; the batch has {checks.brief(list(features))}. "
            "Add it to the features, or correct the column's key"
        )
    value = features[key]
    if isinstance(value, Ragged | Sparse):
        return value
    array = as_array(value, f"features[{key!r}]", f"feature {key!r}")
    if array.ndim == 0:
        raise ValueError(
            f"feature {key!r} is the single value {checks.brief(value)}, but columns work on "
            "batches; call batch() first"
        )
    return array


def is_text(values: Array) -> bool:
    return values.dtype.kind in "OSUT"


def checked_categories(title: str, values: Array) -> Array:
    """`values` as text or as int64."""
    if not len(values):
        return np.empty(0, np.int64)
    if values.dtype.kind in "iu":
        if values.dtype == np.uint64 and values.max() > checks.INT64_MAX:
            raise ValueError(f"{title} holds {values.max()}, beyond int64; cast it to text")
        return values.astype(np.int64, copy=False)
    if not is_text(values):
        raise TypeError(
            f"{title} must hold text or integers, got {values.dtype}; cast it, or use "
            "bucketized_column or Discretization"
        )
    if values.dtype.kind in "OT" and not _native.are_strings(np.ascontiguousarray(values, object)):
        stray = next(item for item in values if not isinstance(item, str | bytes))
        raise TypeError(
            f"{title} holds {checks.brief(stray)} where text is expected; fill "
            "missing text with '', and give integers an integer dtype"
        )
    return values


def flattened(title: str, feature: Array | Ragged | Sparse) -> Bags:
    if isinstance(feature, Sparse):
        rows = feature.shape[0]
        check_fits(16 * rows, f"{title}, with {rows} rows,", "use smaller batches")
        order = np.lexsort(feature.indices.T[::-1])
        return Bags(feature.values[order], np.bincount(feature.indices[:, 0], minlength=rows), None)
    if isinstance(feature, Ragged):
        inner = flattened(title, feature.values)
        edges = np.append(0, np.cumsum(inner.lengths))[feature.offsets]
        return Bags(inner.values, np.diff(edges), None)
    width = int(np.prod(feature.shape[1:]))
    return Bags(feature.reshape(-1), np.full(len(feature), width), width)


def categories(features: Features, key: str, *, drop_padding: bool = True) -> Bags:
    """The text or integers of each row. In a dense feature, '' and -1 are padding."""
    title = f"feature {key!r}"
    bags = flattened(title, fetch(features, key))
    values = checked_categories(title, bags.values)
    bags = bags.holding(values)
    if not drop_padding or bags.width is None:
        return bags
    return bags.where(values.astype(bool) if is_text(values) else values != -1)


def check_same_rows(rows: Mapping[str, int]) -> int:
    """The number of rows that all the named columns have."""
    (first, count), *others = rows.items()
    for name, other in others:
        if other != count:
            raise ValueError(
                f"{first!r} has {count} rows but {name!r} has {other}; all features must come "
                "from the same batch"
            )
    return count
