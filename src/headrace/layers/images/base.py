"""What the image layers share: their call, and Keras's common arguments."""

import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from headrace._core.data import checks
from headrace.image import arguments
from headrace.layers.images.boxes import FORMATS
from headrace.layers.images.scene import FILL_MODES, Sampling, Scene

Draw = Callable[[], float]  # Uniform from 0 to 1.
Factor = float | Sequence[float]
Interval = tuple[float, float]


class ImageLayer:
    """A step that is applied to a `Scene`."""

    _is_random = False

    def __init__(
        self, data_format: str | None, bounding_box_format: str | None, name: str | None
    ) -> None:
        self.data_format = arguments.data_format(data_format)
        if bounding_box_format is not None:
            arguments.choice("bounding_box_format", bounding_box_format, FORMATS)
        self.bounding_box_format = bounding_box_format
        self.name = None if name is None else checks.text("name", name)

    def __call__(
        self, inputs: Any, rng: np.random.Generator | None = None, *, training: bool = True
    ) -> Any:
        """Transform an image, a batch, or a dict of `images` and their masks and boxes.

        A random layer needs `rng`, unless `training=False` turns it off. Images become float32.
        """
        return apply_all([self], inputs, generator_of(rng, training, self._is_random))

    def _apply(self, scene: Scene, draw: Draw) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if k[0] != "_" and v is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


class RandomLayer(ImageLayer):
    _is_random = True

    def __init__(
        self,
        seed: int | None,
        data_format: str | None,
        bounding_box_format: str | None,
        name: str | None,
    ) -> None:
        super().__init__(data_format, bounding_box_format, name)
        self.seed = checks.seed("seed", seed)

    def _draws(self, rng: np.random.Generator) -> Draw:
        """Layers of one seed draw alike for a row, as in Keras, so masks move with their images."""
        if self.seed is None:
            return rng.random
        latest, own = _seeded.latest.get(self, (None, rng))
        if latest is not rng:  # A second call for one row, as for two views, draws on.
            words = rng.bit_generator.seed_seq.generate_state(4)
            own = np.random.default_rng([*words, self.seed % 2**64])
            _seeded.latest[self] = rng, own
        return own.random


class _Seeded(threading.local):
    def __init__(self) -> None:
        self.latest: WeakKeyDictionary[RandomLayer, tuple[Any, np.random.Generator]]
        self.latest = WeakKeyDictionary()


_seeded = _Seeded()


def generator_of(rng: Any, training: Any, is_needed: bool) -> np.random.Generator | None:
    """None turns random layers off."""
    is_training = checks.flag("training", training)
    if rng is None and not (is_needed and is_training):
        return None
    if rng is None:
        raise TypeError(
            "a random layer needs rng: use dataset.random_map(lambda x, y, rng: "
            "(layer(x, rng), y)) in place of map"
        )
    checked = arguments.generator(rng)
    return checked if is_training else None


def apply_all(layers: Sequence[ImageLayer], inputs: Any, rng: np.random.Generator | None) -> Any:
    """The layers have one `data_format`."""
    scene = Scene(inputs, layers[0].data_format == "channels_first")
    for layer in layers:
        if rng or not layer._is_random:
            scene.box_format, scene.is_random = layer.bounding_box_format, layer._is_random
            layer._apply(
                scene, layer._draws(rng) if rng and isinstance(layer, RandomLayer) else _never
            )
    return scene.result()


def _never() -> float:
    raise AssertionError("only random layers draw")


def uniform(interval: Interval, count: int, draw: Draw) -> list[float]:
    low, high = interval
    return [low + draw() * (high - low) for _ in range(count)]


def interval(name: str, factor: Any, least: float = -1, most: float = 1) -> Interval:
    """Keras's factors: two ends, or one number that reaches both ways as far as `least` allows."""
    if isinstance(factor, list | tuple) or (isinstance(factor, np.ndarray) and factor.ndim):
        ends = arguments.pair(name, factor)
        low, high = sorted(arguments.number(name, end, least, most) for end in ends)
        return low, high
    reach = abs(arguments.number(name, factor, least, most))
    return max(-reach, least), reach


def checked_range(value: Any) -> Interval:
    ends = arguments.pair("value_range", value)
    low, high = sorted(arguments.number("value_range", end) for end in ends)
    if high - low < 1e-9:
        raise ValueError(f"value_range must have two different ends, got {checks.brief(value)}")
    return low, high


def checked_sampling(interpolation: Any, fill_mode: Any, fill_value: Any) -> Sampling:
    return Sampling(
        arguments.choice("interpolation", interpolation, ("bilinear", "nearest")),
        arguments.choice("fill_mode", fill_mode, FILL_MODES),
        arguments.number("fill_value", fill_value),
    )
