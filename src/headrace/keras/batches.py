"""Turns an element into the batch that a model takes, or says why it cannot be one."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras  # type: ignore[import-untyped]
import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.data.ragged import Ragged
from headrace._core.data.sparse import Sparse
from headrace._core.devices.target import is_numeric
from headrace.feature_column.encoding import encode_features
from headrace.keras.internals import is_tensorflow

_PARTS = ("features", "labels", "sample_weight")


def checked_class_weight(value: Any) -> dict[int, float] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise TypeError(
            f"class_weight must be a dict from class numbers to weights, got {checks.brief(value)}"
        )
    classes = [checks.int64("each key of class_weight", key) for key in value]
    weights = list(value.values())
    if not all(isinstance(w, int | float | np.integer | np.floating) for w in weights):
        raise TypeError(f"class_weight must have numbers as values, got {checks.brief(value)}")
    if not all(0 <= weight < 1e30 for weight in weights):
        raise ValueError(
            f"class_weight must have finite weights, none negative; got {checks.brief(value)}"
        )
    return dict(zip(classes, map(float, weights), strict=True)) or None


def prepare(
    element: Any,
    *,
    columns: Sequence[Any] | None,
    class_weight: dict[int, float] | None,
    features_only: bool,
) -> tuple[Any, ...]:
    """`(features,)`, `(features, labels)` or `(features, labels, sample_weight)`."""
    parts = list(element) if isinstance(element, tuple) else [element]
    if not 1 <= len(parts) <= len(_PARTS):
        raise DataError(
            f"the element is a tuple of {len(parts)}, but Keras takes features, (features, labels) "
            "or (features, labels, sample_weight); regroup it with map"
        )
    if features_only:
        del parts[1:]
    for name, leaf in _named_leaves(parts):
        if np.isscalar(leaf) or getattr(leaf, "ndim", None) == 0:
            raise DataError(f"{name} is a scalar, but Keras takes batches; call batch first")
    if columns is not None:
        parts[0] = encode_features(parts[0], columns)
    leaves = _named_leaves(parts)
    if any(_is_swapped(leaf) for _, leaf in leaves):
        parts = [nest.map_leaves(_in_native_order, part) for part in parts]
        leaves = _named_leaves(parts)
    for name, leaf in leaves:
        _check_numbers(name, leaf)
        if len(leaf) != len(leaves[0][1]):
            raise DataError(
                f"{name} has {len(leaf)} rows and {leaves[0][0]} has {len(leaves[0][1])}, but "
                "Keras takes batches of one size; call batch first"
            )
    if class_weight is not None and not features_only:
        parts[2:] = [_sample_weight(class_weight, *parts[1:])]
    return tuple(parts)


def _is_swapped(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and not leaf.dtype.isnative


def _in_native_order(leaf: Any) -> Any:
    return leaf.astype(leaf.dtype.newbyteorder("=")) if _is_swapped(leaf) else leaf


def _is_text(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and (
        leaf.dtype.kind in "SUT"
        or (leaf.dtype == object and all(isinstance(item, str | bytes) for item in leaf.flat))
    )


def as_tf_tensor(leaf: Any) -> Any:
    tf = sys.modules["tensorflow"]
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "OSUT":
        return tf.convert_to_tensor(leaf.astype(object), tf.string)
    return tf.convert_to_tensor(leaf)


def _cuts_to_32_bits() -> bool:
    if is_tensorflow():
        return False
    return not hasattr(keras.config, "x64_mode") or keras.config.x64_mode() == "off"  # Since 3.16.


class _Name(NamedTuple):
    """A leaf's name, spelt out only for an error: doing so for every leaf is quadratic."""

    structure: nest.Structure
    number: int
    root: str

    def __str__(self) -> str:
        return nest.leaf_name(*self)


def _named_leaves(parts: list[Any]) -> list[tuple[_Name, Any]]:
    named = []
    for root, part in zip(_PARTS, parts, strict=False):
        leaves, structure = nest.flatten(part)
        for index, leaf in enumerate(leaves):
            if leaf is not None:
                named.append((_Name(structure, index, root), leaf))
    return named


def _check_numbers(name: _Name, leaf: Any) -> None:
    if isinstance(leaf, Ragged | Sparse):
        raise DataError(
            f"{name} is {type(leaf).__name__}, which Keras cannot take; make it dense with "
            "padded_batch or map, or give to_keras a feature column for it"
        )
    if is_tensorflow() and _is_text(leaf):
        return
    if not (is_numeric(leaf) or keras.ops.is_tensor(leaf)):
        if name.root == "features":
            remedy = "give to_keras feature_columns that encode it, or drop it with map"
        else:
            remedy = "turn it into numbers with map"
        raise DataError(f"{name} holds text or other objects, which Keras cannot take; {remedy}")
    dtype = str(leaf.dtype).removeprefix("torch.")
    if dtype in ("int64", "uint64") and 0 not in leaf.shape and _cuts_to_32_bits():
        low, high = int(leaf.min()), int(leaf.max())
        limits = np.iinfo(dtype.replace("64", "32"))
        if low < limits.min or high > limits.max:
            raise DataError(
                f"{name} is {dtype} with values from {low} to {high}, which Keras would cut to "
                f"{limits.dtype}; hash or look up ids with a feature column, or call "
                "keras.config.set_x64_mode('explicit_x64') in Keras 3.16 or later"
            )


def _on_host(name: str, value: Any) -> Array:
    if keras.ops.is_tensor(value):
        return np.asarray(keras.ops.convert_to_numpy(value))
    if not isinstance(value, np.ndarray):
        raise DataError(
            f"class_weight needs one array of {name} in each batch, got {checks.brief(value)}; "
            "for other cases, return (features, labels, sample_weight) from map"
        )
    return value


def _classes(labels: Array) -> Array:
    if labels.ndim == 1 or labels.shape[-1] == 1:
        if labels.dtype.kind == "f" and not np.all(labels == np.round(labels)):
            raise DataError(
                "class_weight needs whole class numbers, but the labels hold fractions or NaN; "
                "return (features, labels, sample_weight) from map"
            )
        return labels if labels.ndim == 1 else labels[..., 0]
    if np.any(labels < 0) or not np.allclose(labels.sum(axis=-1), 1, atol=0.01):
        raise DataError(
            f"class_weight reads labels of shape {labels.shape} as one-hot, but their rows do not "
            "sum to 1; give class numbers a last axis of size 1, or return (features, labels, "
            "sample_weight) from map"
        )
    return np.asarray(labels.argmax(axis=-1))


def _sample_weight(class_weight: dict[int, float], labels: Any = None, given: Any = None) -> Array:
    classes = _classes(_on_host("labels", labels))
    present, places = np.unique(classes.ravel(), return_inverse=True)
    table = np.array([class_weight.get(label, 1.0) for label in present.tolist()], np.float32)
    weights: Array = table[places].reshape(classes.shape)
    if given is None:
        return weights
    given = _on_host("sample weights", given)
    # NumPy would align the last axes, and turn (n,) and (n, 1) into (n, n).
    rank = max(given.ndim, weights.ndim)
    first, second = (a.reshape(a.shape + (1,) * (rank - a.ndim)) for a in (weights, given))
    return np.asarray(first * second)
