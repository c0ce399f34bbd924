"""Bounding boxes in Keras's formats, and how they follow their image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.data.checks import brief
from headrace._core.data.ragged import Ragged

# Each takes (x1, y1, x2, y2), as a row, to the format.
_CORNERS, _SWAPPED = np.eye(4), [1, 0, 3, 2]
_EXTENT = np.array([[1, 0, -1, 0], [0, 1, 0, -1], [0, 0, 1, 0], [0, 0, 0, 1]])
_CENTRE = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
_LAYOUTS = {
    "xyxy": _CORNERS,
    "yxyx": _CORNERS[:, _SWAPPED],
    "xywh": _EXTENT,
    "center_xywh": _CENTRE,
    "center_yxhw": _CENTRE[:, _SWAPPED],
}
_INVERSES = {name: np.linalg.inv(layout) for name, layout in _LAYOUTS.items()}
FORMATS = (*_LAYOUTS, *(f"rel_{name}" for name in _LAYOUTS))
_NONE = -1  # Pads boxes and labels, and labels a box that has left its image.

Matrix = tuple[float, float, float, float, float, float]
"""The new pixel (x, y) comes from (m0 x + m1 y + m2, m3 x + m4 y + m5)."""


class Boxes:
    """The boxes of a batch, padded to one length."""

    def __init__(self, given: Any, images: int, is_batch: bool) -> None:
        if not isinstance(given, Mapping) or "boxes" not in given:
            raise TypeError(
                f"bounding_boxes must be a dict of 'boxes' and 'labels', got {brief(given)}"
            )
        self._given, self._is_batch = given, is_batch
        boxes = self._dense("boxes").astype(np.float32)
        self._boxes = boxes if boxes.size else boxes.reshape(len(boxes), 0, 4)
        if self._boxes.shape[::2] != (images, 4) or self._boxes.ndim != 3:
            shape = f"({images}, boxes, 4)" if is_batch else "(boxes, 4)"
            found = boxes.shape if is_batch else boxes.shape[1:]
            raise ValueError(f"bounding_boxes['boxes'] must have shape {shape}, got {found}")
        self._labels = None
        if "labels" in given:
            labels = self._dense("labels")
            if labels.shape != self._boxes.shape[:2]:
                raise ValueError(
                    f"bounding_boxes['labels'] must have one number for each of the "
                    f"{self._boxes.shape[1]} boxes, got shape {labels.shape[not is_batch :]}"
                )
            self._labels = labels.astype(np.result_type(labels, np.int8))

    def _dense(self, key: str) -> NDArray[Any]:
        value = self._given[key]
        if isinstance(value, Ragged):
            value = value.to_dense(_NONE)
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.array(None)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"bounding_boxes[{key!r}] must be an array of numbers, or a Ragged as from "
                f"ragged_batch; got {brief(value)}"
            )
        return array if self._is_batch and array.ndim else array[None]

    def move(
        self, matrices: Sequence[Matrix], old: Sequence[int], new: Sequence[int], format: str | None
    ) -> None:
        """Take the box around each box's new corners, clipped to the new image."""
        if format is None:
            raise ValueError(
                "inputs has bounding_boxes, so each layer that moves pixels needs their "
                "bounding_box_format, such as 'xyxy'"
            )
        layout, is_relative = format.removeprefix("rel_"), format.startswith("rel_")
        old_extent, new_extent = np.tile(old[::-1], 2), np.tile(new[::-1], 2)
        edges = self._boxes @ _INVERSES[layout] * (old_extent if is_relative else 1)
        xx, xy, x0, yx, yy, y0 = np.array(matrices, np.float64).T[..., None, None]
        # A matrix is about pixels' numbers, and pixel 0 reaches from 0 to 1.
        x, y = edges[..., [0, 2, 0, 2]] - 0.5 - x0, edges[..., [1, 1, 3, 3]] - 0.5 - y0
        area = xx * yy - xy * yx
        corners = np.stack([yy * x - xy * y, xx * y - yx * x]) / np.where(area, area, np.inf) + 0.5
        edges = np.stack([*corners.min(axis=-1), *corners.max(axis=-1)], -1).clip(0, new_extent)
        is_padding = (self._boxes == _NONE).all(axis=-1) | ~self._boxes.any(axis=-1)
        if self._labels is not None:
            self._labels[(edges[..., 2:] <= edges[..., :2]).any(axis=-1) & ~is_padding] = _NONE
        moved = edges / (new_extent if is_relative else 1) @ _LAYOUTS[layout]
        np.copyto(self._boxes, moved, where=~is_padding[..., None])

    def result(self) -> dict[str, Any]:
        parts = {"boxes": self._boxes, "labels": self._labels}
        return dict(self._given) | {
            key: part if self._is_batch else part[0]
            for key, part in parts.items()
            if part is not None
        }
