"""Layers that give images a fixed size."""

from headrace._core.data import checks
from headrace.image import arguments
from headrace.image.filters import METHODS
from headrace.image.geometry import Box
from headrace.layers.images.base import Draw, ImageLayer, RandomLayer
from headrace.layers.images.scene import Scene


class Resizing(ImageLayer):
    """Resize by a method of `hr.image.resize`. Masks take the nearest label.

    To keep proportions, `crop_to_aspect_ratio` first takes the largest central part, and
    `pad_to_aspect_ratio` first adds margins of `fill_value`.
    """

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(data_format, bounding_box_format, name)
        self.height, self.width = arguments.sides(height, width)
        self.interpolation = arguments.choice("interpolation", interpolation, METHODS)
        self.crop_to_aspect_ratio, self.pad_to_aspect_ratio = arguments.crop_or_pad(
            crop_to_aspect_ratio, pad_to_aspect_ratio
        )
        arguments.choice("fill_mode", fill_mode, ["constant"])
        self.fill_value = arguments.number("fill_value", fill_value)
        self.antialias = checks.flag("antialias", antialias)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        rows, columns = scene.size
        if self.crop_to_aspect_ratio:
            scene.crop(Box.shaped_like(self.height, self.width, rows, columns))
        elif self.pad_to_aspect_ratio:
            down = max(columns * self.height // self.width - rows, 0) // 2
            across = max(rows * self.width // self.height - columns, 0) // 2
            scene.pad(down, across, self.fill_value)
        scene.resize((self.height, self.width), self.interpolation, self.antialias)


class CenterCrop(ImageLayer):
    """Take the middle. Of too small an image, the largest part of that shape is enlarged."""

    def __init__(
        self,
        height: int,
        width: int,
        data_format: str | None = None,
        *,
        bounding_box_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(data_format, bounding_box_format, name)
        self.height, self.width = arguments.sides(height, width)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        size = self.height, self.width
        if self.height <= scene.size[0] and self.width <= scene.size[1]:
            scene.crop(Box.centred(*size, *scene.size))
        else:
            scene.crop(Box.shaped_like(*size, *scene.size))
            scene.resize(size, "bilinear")


class RandomCrop(RandomLayer):
    """Take a part at a uniform offset, which a batch shares, as in Keras.

    Unless both sides of the image are longer than the part's, nothing is drawn: the part starts
    where the largest central one of its shape does, and is enlarged if the image ends too soon.
    """

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        name: str | None = None,
        *,
        bounding_box_format: str | None = None,
    ) -> None:
        super().__init__(seed, data_format, bounding_box_format, name)
        self.height, self.width = arguments.sides(height, width)

    def _apply(self, scene: Scene, draw: Draw) -> None:
        (rows, columns), size = scene.size, (self.height, self.width)
        if rows > self.height and columns > self.width:
            top = int(draw() * (rows - self.height + 1))
            left = int(draw() * (columns - self.width + 1))
        else:
            top, left, _, _ = Box.shaped_like(*size, rows, columns)
        scene.crop(Box(top, left, min(self.height, rows - top), min(self.width, columns - left)))
        if scene.size != size:
            scene.resize(size, "bilinear")
