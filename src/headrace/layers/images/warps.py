"""Layers that move pixels within the image. Each image of a batch has its own draws."""

import math

from headrace.image import arguments
from headrace.layers.images.base import (
    Draw,
    Factor,
    RandomLayer,
    checked_sampling,
    interval,
    uniform,
)
from headrace.layers.images.boxes import Matrix
from headrace.layers.images.scene import Sampling, Scene


class RandomFlip(RandomLayer):
    """Flip half of the images. `mode` is "horizontal", "vertical" or "horizontal_and_vertical".

    As in Keras, the last makes both flips or neither. For independent ones use two layers.
    """

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        modes = ("horizontal", "vertical", "horizontal_and_vertical")
        self.mode = arguments.choice("mode", mode, modes)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        across, down = (-1 if way in self.mode else 1 for way in ("horizontal", "vertical"))
        flipped, same = _about_centre(across, 0, 0, down, scene), (1, 0, 0, 0, 1, 0)
        scene.warp([flipped if draw() < 0.5 else same for _ in range(scene.count)], Sampling())


class RandomRotation(RandomLayer):
    """Turn counter-clockwise by a share of a full circle, from `-factor` to `factor`.

    `factor` may also be the two ends. `fill_mode`, for what lies outside the image, is "reflect",
    "wrap", "nearest" or "constant". `interpolation` is "bilinear" or "nearest".
    """

    def __init__(
        self,
        factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.sampling = checked_sampling(interpolation, fill_mode, fill_value)
        self.factor = interval("factor", factor)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        matrices = []
        for turn in uniform(self.factor, scene.count, draw):
            cos, sin = math.cos(turn * math.tau), math.sin(turn * math.tau)
            matrices.append(_about_centre(cos, -sin, sin, cos, scene))
        scene.warp(matrices, self.sampling)


class RandomZoom(RandomLayer):
    """Show 1 + f times as much of each axis, for an f within its factor. Below 0 zooms in.

    Without `width_factor` both axes share one draw. The other arguments are `RandomRotation`'s.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor | None = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.sampling = checked_sampling(interpolation, fill_mode, fill_value)
        self.height_factor = interval("height_factor", height_factor)
        self.width_factor = None if width_factor is None else interval("width_factor", width_factor)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        downs = uniform(self.height_factor, scene.count, draw)
        acrosses = uniform(self.width_factor, scene.count, draw) if self.width_factor else downs
        pairs = zip(acrosses, downs, strict=True)
        scene.warp([_about_centre(1 + x, 0, 0, 1 + y, scene) for x, y in pairs], self.sampling)


class RandomTranslation(RandomLayer):
    """Shift down and to the right, by shares of the height and width within the factors.

    The other arguments are `RandomRotation`'s.
    """

    def __init__(
        self,
        height_factor: Factor,
        width_factor: Factor,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.sampling = checked_sampling(interpolation, fill_mode, fill_value)
        self.height_factor = interval("height_factor", height_factor)
        self.width_factor = interval("width_factor", width_factor)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        (height, width), count = scene.size, scene.count
        downs = uniform(self.height_factor, count, draw)
        pairs = zip(uniform(self.width_factor, count, draw), downs, strict=True)
        scene.warp([(1, 0, -x * width, 0, 1, -y * height) for x, y in pairs], self.sampling)


def _about_centre(xx: float, xy: float, yx: float, yy: float, scene: Scene) -> Matrix:
    y, x = (scene.size[0] - 1) / 2, (scene.size[1] - 1) / 2
    return xx, xy, x - xx * x - xy * y, yx, yy, y - yx * x - yy * y
