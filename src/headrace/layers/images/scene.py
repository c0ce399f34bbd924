"""Images with their masks and boxes, on their way through layers."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace.image import arguments
from headrace.image.geometry import Box, padded
from headrace.image.resizing import FLOAT32, for_kernel, resized
from headrace.layers.images.boxes import Boxes, Matrix

FILL_MODES = ("reflect", "wrap", "nearest", "constant")  # In the kernel's order.
IMAGES, MASKS, BOXES = "images", "segmentation_masks", "bounding_boxes"


class Sampling(NamedTuple):
    """How a step reads its input. No `interpolation` means that it only meets whole pixels."""

    interpolation: str | None = None
    fill_mode: str = "nearest"
    fill_value: float = 0.0


class _Step(NamedTuple):
    matrices: Sequence[Matrix]  # One for each image.
    old_size: tuple[int, int]
    sampling: Sampling


class Scene:
    """Warps wait until the pixels are needed, so that neighbouring ones are done as one."""

    def __init__(self, inputs: Any, channels_first: bool) -> None:
        self._inputs, self._channels_first = inputs, channels_first
        parts = inputs if isinstance(inputs, Mapping) else {IMAGES: inputs}
        if IMAGES not in parts:
            raise ValueError(f"inputs must have the key 'images', got {brief(list(parts))}")
        given = arguments.numbers(parts[IMAGES], "inputs")
        if given.ndim not in (3, 4):
            raise ValueError(
                f"inputs must be an image with an axis of channels, or a batch of them; got shape "
                f"{given.shape}"
            )
        self._rank = given.ndim
        self._given = self._images = arguments.batch(self._channels_last(given), "inputs")
        self.count = len(self._images)
        self.size: tuple[int, int] = self._images.shape[1:3]
        self._masks = self._batch_of_masks(parts[MASKS]) if MASKS in parts else None
        self._boxes = Boxes(parts[BOXES], self.count, self._rank == 4) if BOXES in parts else None
        self._steps: list[_Step] = []
        self._interpolation: str | None = None
        self.box_format: str | None = None  # The present layer's.
        self.is_random = False  # Likewise.

    def _channels_last(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(array, -3, -1) if self._channels_first else array

    def _batch_of_masks(self, value: Any) -> NDArray[Any]:
        masks = arguments.numbers(value, MASKS)
        masks = self._channels_last(masks) if masks.ndim == self._rank else masks[..., None]
        wanted = self._images.shape[4 - self._rank : 3]
        if masks.shape[:-1] != wanted:
            raise ValueError(
                f"{MASKS} must have the images' shape, {wanted}, apart from channels; "
                f"got {value.shape}"
            )
        return arguments.batch(masks, MASKS)

    @property
    def images(self) -> NDArray[Any]:
        """A float32 batch, which may still be the caller's array."""
        self._settle()
        return self._images.astype(FLOAT32, copy=False)

    @images.setter
    def images(self, images: NDArray[Any]) -> None:
        self._images = images

    def warp(
        self, matrices: Sequence[Matrix], sampling: Sampling, size: tuple[int, int] | None = None
    ) -> None:
        if sampling.interpolation:
            if self._interpolation not in (None, sampling.interpolation):
                self._settle()
            self._interpolation = sampling.interpolation
        self._steps.append(_Step(matrices, self.size, sampling))
        self._follow(matrices, size or self.size)

    def crop(self, box: Box) -> None:
        matrices = [(1, 0, box.left, 0, 1, box.top)] * self.count
        if self._steps:
            return self.warp(matrices, Sampling(), box[2:])
        self._images = box.of_each(self._images)
        self._masks = None if self._masks is None else box.of_each(self._masks)
        self._follow(matrices, box[2:])

    def pad(self, down: int, across: int, value: float) -> None:
        """Add this many rows and columns on each side."""
        size = self.size[0] + 2 * down, self.size[1] + 2 * across
        if not arguments.within_limits(*size):
            raise ValueError(f"pad_to_aspect_ratio would take the images past {arguments.LIMITS}")
        self._images = padded(self.images, down, across, *size, value)
        if self._masks is not None:
            self._masks = padded(self._masks, down, across, *size, _label(value, self._masks))
        self._follow([(1, 0, -across, 0, 1, -down)] * self.count, size)

    def resize(self, size: tuple[int, int], method: str, antialias: bool = False) -> None:
        self._settle()
        is_antialiased = antialias and method != "nearest"
        self._images = resized(self._images, *size, method, is_antialiased, FLOAT32)
        if self._masks is not None:
            self._masks = resized(self._masks, *size, "nearest", False, self._masks.dtype)
        down, across = self.size[0] / size[0], self.size[1] / size[1]
        self._follow([(across, 0, (across - 1) / 2, 0, down, (down - 1) / 2)] * self.count, size)

    def result(self) -> Any:
        """In the form of the inputs, and sharing no image or mask with them."""
        images = self._restored(self.images, self._given)
        if not isinstance(self._inputs, Mapping):
            return images
        parts = {**self._inputs, IMAGES: images}
        if self._masks is not None:
            masks = self._restored(self._masks, parts[MASKS])
            is_flat = parts[MASKS].ndim < self._rank
            parts[MASKS] = masks.squeeze(-3 if self._channels_first else -1) if is_flat else masks
        if self._boxes:
            parts[BOXES] = self._boxes.result()
        return parts

    def _restored(self, batch: NDArray[Any], given: NDArray[Any]) -> NDArray[Any]:
        array = batch if self._rank == 4 else batch[0]
        if self._channels_first:
            array = np.moveaxis(array, -1, -3)
        is_ours = array.flags.c_contiguous and not np.may_share_memory(array, given)
        return array if is_ours else array.copy()

    def _follow(self, matrices: Sequence[Matrix], size: tuple[int, int]) -> None:
        if isinstance(self._inputs, Mapping):
            self._refuse_misnamed(self._inputs)
        if self._boxes:
            self._boxes.move(matrices, self.size, size, self.box_format)
        self.size = size

    def _refuse_misnamed(self, parts: Mapping[str, Any]) -> None:
        """Under the names that other libraries use, they would stay behind as the image moves."""
        for key in parts.keys() & {"boxes", "bboxes"} if BOXES not in parts else ():
            if self.box_format:
                raise ValueError(
                    f"{key!r} would not move with the images; pass them as "
                    f"{BOXES!r}: {{'boxes': ..., 'labels': ...}}"
                )
        for key in parts.keys() & {"mask", "masks"} if MASKS not in parts else ():
            sides = itertools.pairwise(getattr(parts[key], "shape", ()))
            if self.is_random and self._given.shape[1:3] in sides:
                raise ValueError(f"{key!r} would not move with the images; name it {MASKS!r}")

    def _settle(self) -> None:
        if not self._steps:
            return
        images, is_bilinear = self._images, self._interpolation == "bilinear"
        # Bytes are read as they are, unless a fill, which need be no byte, is copied among them.
        has_fill = any(step.sampling.fill_mode == "constant" for step in self._steps)
        if images.dtype != np.uint8 or (has_fill and not is_bilinear):
            images = images.astype(FLOAT32, copy=False)
        self._images = self._warped(images, is_bilinear)
        if self._masks is not None:
            self._masks = self._warped(self._masks, False)
        self._steps, self._interpolation = [], None

    def _warped(self, batch: NDArray[Any], is_bilinear: bool) -> NDArray[Any]:
        table = np.empty((self.count, len(self._steps), 10), FLOAT32)
        fills = (
            None if is_bilinear else np.zeros((len(self._steps), 1, 1, batch.shape[3]), batch.dtype)
        )
        for number, (matrices, old_size, (_, mode, value)) in enumerate(self._steps):
            if fills is not None and mode == "constant":
                fills[number] = _label(value, batch)
            rest = *old_size, FILL_MODES.index(mode), value if is_bilinear else number
            table[:, number] = [(*matrix, *rest) for matrix in matrices]
        result = arguments.new_images(batch, *self.size, FLOAT32 if is_bilinear else batch.dtype)
        if fills is None:
            _native.warp(for_kernel(batch), result, table, None)
        else:  # As bytes, since any dtype and byte order can be copied.
            source, target = for_kernel(batch).view(np.uint8), result.view(np.uint8)
            _native.warp(source, target, table, fills.view(np.uint8))
        return result


def _label(value: float, masks: NDArray[Any]) -> Any:
    """`fill_value` in the masks' dtype. As in Keras, it loses any fraction."""
    if masks.dtype.kind in "iu":
        limits = np.iinfo(masks.dtype)
        if not limits.min <= int(value) <= limits.max:
            raise ValueError(f"fill_value={value:g} does not fit {MASKS} of {masks.dtype}")
    return masks.dtype.type(value)
