"""RandAugment, with the eleven operations of Keras's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.data import checks
from headrace.image.colour import LUMA
from headrace.image.libraries import opencv
from headrace.layers.images.base import (
    Draw,
    Factor,
    RandomLayer,
    checked_range,
    checked_sampling,
    interval,
    uniform,
)
from headrace.layers.images.scene import Scene
from headrace.layers.images.values import RandomBrightness, RandomContrast, clipped, for_each_image
from headrace.layers.images.warps import RandomRotation, RandomTranslation

Operation = Callable[[Scene, Draw], None]

_MOST_OPS = 100
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


class RandAugment(RandomLayer):
    """Apply `num_ops` operations, with strengths from 0 to `factor` or between two ends.

    They are drawn, with replacement, from shear, translation, rotation, brightness, loss of colour,
    contrast, sharpness, posterization, solarization, auto-contrast and equalization. As in Keras,
    a batch shares the operations, and each image has its own strengths.
    """

    def __init__(
        self,
        value_range: Sequence[float] = (0, 255),
        num_ops: int = 2,
        factor: Factor = 0.5,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.value_range, self.factor = checked_range(value_range), interval("factor", factor, 0)
        self.num_ops = checks.integer("num_ops", num_ops, 0, _MOST_OPS)
        self.sampling = checked_sampling(interpolation, "reflect", 0)
        on_bytes = (self._posterize, self._solarize, _auto_contrast, _equalize)
        self._operations: list[Operation] = [
            self._shear,
            RandomTranslation(self.factor, self.factor, interpolation=interpolation)._apply,
            RandomRotation(self.factor, interpolation=interpolation)._apply,
            RandomBrightness(self.factor, self.value_range)._apply,
            self._fade,
            RandomContrast(self.factor, self.value_range)._apply,
            self._sharpen,
            *(partial(self._from_0_to_255, operation) for operation in on_bytes),
        ]

    def _apply(self, scene: Scene, draw: Draw) -> None:
        chosen = [int(draw() * len(self._operations)) for _ in range(self.num_ops)]
        strengths: dict[int, list[float]] = {}
        for number in chosen:
            if number in strengths:  # Keras repeats an operation with the same strengths.
                self._operations[number](scene, iter(strengths[number]).__next__)
            else:
                strengths[number] = []
                self._operations[number](scene, partial(_noted, draw, strengths[number]))

    def _shear(self, scene: Scene, draw: Draw) -> None:
        matrices = []
        for _ in range(scene.count):
            sign, (x, y) = 1 if draw() < 0.5 else -1, uniform(self.factor, 2, draw)
            matrices.append((1, sign * x, 0, sign * y, 1, 0))
        scene.warp(matrices, self.sampling)

    def _fade(self, scene: Scene, draw: Draw) -> None:
        images, shares = scene.images, for_each_image(self.factor, scene, draw)
        colours = images[..., :3]
        if colours.shape[3] == 3:  # Grey has no colour to lose, and alpha is none.
            red, green, blue = np.split(colours, 3, axis=3)
            grey = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
            images = images.copy()
            images[..., :3] += shares * (grey - colours)
            scene.images = clipped(images, self.value_range)

    def _sharpen(self, scene: Scene, draw: Draw) -> None:
        cv2, images = opencv(), scene.images
        smooth = [cv2.filter2D(i, -1, _SMOOTHING, borderType=cv2.BORDER_CONSTANT) for i in images]
        shares = 1 - 2 * for_each_image(self.factor, scene, draw)
        change = shares * (np.reshape(smooth, images.shape) - images)
        scene.images = clipped(images + change, self.value_range)

    def _from_0_to_255(self, operation: Operation, scene: Scene, draw: Draw) -> None:
        low, high = self.value_range
        if (low, high) == (0, 255):
            return operation(scene, draw)
        scene.images = (scene.images - low) / (high - low) * 255
        operation(scene, draw)
        scene.images = scene.images / 255 * (high - low) + low

    def _posterize(self, scene: Scene, draw: Draw) -> None:
        too_many_bits = max(1, int(8 * self.factor[1]))
        bits = [int(count) for count in uniform((1, too_many_bits), scene.count, draw)]
        kept = np.array([256 - (256 >> count) for count in bits], np.uint8)
        scene.images = _bytes(scene.images) & kept.reshape(-1, 1, 1, 1)

    def _solarize(self, scene: Scene, draw: Draw) -> None:
        ends = self.factor[0], self.factor[1] * 255  # Keras scales only the upper end.
        images = clipped(scene.images + for_each_image(ends, scene, draw), (0, 255))
        scene.images = np.where(images < for_each_image(ends, scene, draw), images, 255 - images)


def _noted(draw: Draw, notes: list[float]) -> float:
    notes.append(draw())
    return notes[-1]


def _bytes(images: NDArray[Any]) -> NDArray[np.uint8]:
    return images.clip(0, 255).astype(np.uint8)


def _auto_contrast(scene: Scene, draw: Draw) -> None:
    images = scene.images
    # One axis at a time is many times quicker.
    low, high = (end(end(images, 1), 1)[:, None, None] for end in (np.min, np.max))
    is_flat = high == low
    scale = 255 / np.where(is_flat, 255, high - low)
    scene.images = clipped((images - np.where(is_flat, 0, low)) * scale, (0, 255))


def _equalize(scene: Scene, draw: Draw) -> None:
    images = scene.images.copy()
    for image, levels in zip(images, _bytes(images), strict=True):
        for channel in range(image.shape[2]):
            plane = levels[..., channel].copy()
            if plane.min() < plane.max():
                image[..., channel] = opencv().equalizeHist(plane)
    scene.images = images
