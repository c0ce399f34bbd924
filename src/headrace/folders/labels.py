"""The labels of a folder's files."""

from typing import Any, NamedTuple

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, Indices, borrow
from headrace._core.data.spec import TensorSpec, spec_of_leaf

MODES = ("int", "categorical", "binary")


class Labels(NamedTuple):
    values: Array  # One for each file.
    mode: str
    class_names: list[str]

    def of(self, files: Indices) -> Array:
        picked = self.values[files]
        if self.mode == "int":
            return picked
        if self.mode == "binary":
            return picked.astype(np.float32)[:, None]
        rows = np.zeros((len(files), len(self.class_names)), np.float32)
        rows[np.arange(len(files)), picked] = 1
        return rows

    def spec(self) -> TensorSpec:
        return spec_of_leaf(self.of(np.zeros(1, np.int64)))._unbatched()


def given_values(labels: Any) -> Array:
    if not isinstance(labels, list | tuple | np.ndarray):
        raise TypeError(
            "labels must be 'inferred', None or a list with a label for each file, got "
            f"{checks.brief(labels)}"
        )
    values = borrow(labels if isinstance(labels, np.ndarray) else list(labels), "labels")
    if not isinstance(values, np.ndarray) or not values.ndim or values.dtype.kind not in "biuf":
        raise TypeError(f"labels must be a list of numbers, got {checks.brief(labels)}")
    return values.copy()


def inferred(counts: list[int], mode: str, class_names: list[str]) -> Labels:
    values = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return _checked(Labels(values, mode, class_names))


def given(values: Array, mode: str, files: int) -> Labels:
    if len(values) != files:
        raise ValueError(f"labels has {len(values)} items, but directory has {files} files")
    classes = np.unique(values, axis=0)
    is_numbered = values.ndim == 1 and np.array_equal(classes, np.arange(len(classes)))
    if mode == "categorical":
        if not is_numbered:
            raise ValueError(
                "with label_mode='categorical', labels must be 0, 1, 2 and so on without a gap; "
                f"got {checks.brief(classes.tolist())}"
            )
        values = values.astype(np.int32)
    elif mode == "binary" and values.ndim > 1:
        raise ValueError("with label_mode='binary', labels must have one number for each file")
    return _checked(Labels(values, mode, [str(label) for label in classes]))


def _checked(labels: Labels) -> Labels:
    if labels.mode == "binary" and len(labels.class_names) != 2:
        raise ValueError(
            "label_mode='binary' needs exactly 2 classes, but directory, labels and class_names "
            f"give {checks.brief(labels.class_names)}"
        )
    return labels
