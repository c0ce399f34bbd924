"""Layers that change pixels' values and leave them in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace._core.data import checks
from headrace.image import arguments
from headrace.image.colour import with_contrast
from headrace.layers.images.base import (
    Draw,
    Factor,
    Interval,
    RandomLayer,
    checked_range,
    generator_of,
    interval,
    uniform,
)
from headrace.layers.images.scene import IMAGES, Scene

_MOST_CONTRAST = 1000


class Rescaling:
    """`inputs * scale + offset`, as float32. Each is a number, or a list with one for each channel.

    The inputs may have any shape. Of a dict, only `images` is changed.
    """

    def __init__(
        self, scale: ArrayLike, offset: ArrayLike = 0.0, *, name: str | None = None
    ) -> None:
        self.scale, self.offset = _coefficients("scale", scale), _coefficients("offset", offset)
        self.name = None if name is None else checks.text("name", name)

    def __call__(
        self, inputs: Any, rng: np.random.Generator | None = None, *, training: bool = True
    ) -> Any:
        """`rng` and `training` have no effect."""
        generator_of(rng, training, False)
        if isinstance(inputs, Mapping) and IMAGES in inputs:
            return {**inputs, IMAGES: self._rescaled(inputs[IMAGES])}
        return self._rescaled(inputs)

    def _rescaled(self, inputs: Any) -> NDArray[np.float32]:
        is_scalar = isinstance(inputs, np.generic)
        values = arguments.numbers(np.asarray(inputs) if is_scalar else inputs, "inputs")
        for name, array in (("scale", self.scale), ("offset", self.offset)):
            if array.ndim and array.shape != values.shape[-1:]:
                raise ValueError(
                    f"{name} has {len(array)} numbers, but inputs has shape {values.shape}"
                )
        result: NDArray[np.float32] = np.multiply(values, self.scale, dtype=np.float32, order="C")
        if self.offset.any():
            result += self.offset
        return result

    def __repr__(self) -> str:
        return f"Rescaling(scale={self.scale}, offset={self.offset})"


class RandomBrightness(RandomLayer):
    """Add a share of `value_range`, from `-factor` to `factor` or between two ends, and clip."""

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        *,
        data_format: str | None = None,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.factor, self.value_range = interval("factor", factor), checked_range(value_range)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        low, high = self.value_range
        shares = for_each_image(self.factor, scene, draw)
        scene.images = clipped(scene.images + shares * (high - low), self.value_range)


class RandomContrast(RandomLayer):
    """Scale the distance from each channel's mean, and clip to `value_range`.

    `factor=(lower, upper)` scales by 1 - lower to 1 + upper. As in Keras, one number stands for
    `(0, factor)`, and so never lessens the contrast.
    """

    def __init__(
        self,
        factor: Factor,
        value_range: Sequence[float] = (0, 255),
        seed: int | None = None,
        *,
        data_format: str | None = None,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.factor = interval("factor", factor, 0, _MOST_CONTRAST)
        self.value_range = checked_range(value_range)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        factors = for_each_image((1 - self.factor[0], 1 + self.factor[1]), scene, draw)
        scene.images = clipped(with_contrast(scene.images, factors[..., 0]), self.value_range)


def for_each_image(ends: Interval, scene: Scene, draw: Draw) -> NDArray[np.float32]:
    return np.array(uniform(ends, scene.count, draw), np.float32).reshape(-1, 1, 1, 1)


def clipped(images: NDArray[Any], ends: Interval) -> NDArray[Any]:
    """In place."""
    return images.clip(*ends, out=images)


def _coefficients(name: str, value: Any) -> NDArray[np.float32]:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        numbers = [arguments.number(name, item) for item in value]
        return np.array(numbers[0] if len(numbers) == 1 else numbers, np.float32)
    return np.array(arguments.number(name, value), np.float32)
