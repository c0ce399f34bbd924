"""Pipeline."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace.layers.images.base import ImageLayer, apply_all, generator_of

Layer = Callable[..., Any]


class Pipeline:
    """Apply layers, or functions of one argument, in turn.

    Neighbouring flips, crops, rotations, zooms and shifts become one warp. It gives the picture
    that they give one by one, from the same draws, but interpolates once and so blurs less.
    """

    def __init__(self, layers: Sequence[Layer], name: str | None = None) -> None:
        self.layers = tuple(map(_checked, checks.sequence("layers", layers)))
        self.name = None if name is None else checks.text("name", name)
        steps = list(_flattened(self.layers))
        self._is_random = any(isinstance(step, ImageLayer) and step._is_random for step in steps)
        self._runs: list[tuple[bool, list[Any]]] = [
            (layout is not None, list(run)) for layout, run in groupby(steps, _data_format)
        ]

    def __call__(
        self, inputs: Any, rng: np.random.Generator | None = None, *, training: bool = True
    ) -> Any:
        """`rng` is needed if a layer is random, unless `training=False` turns those off."""
        rng = generator_of(rng, training, self._is_random)
        for are_image_layers, run in self._runs:
            if are_image_layers:
                inputs = apply_all(run, inputs, rng)
            else:
                for function in run:
                    inputs = function(inputs)
        return inputs

    def __repr__(self) -> str:
        return f"Pipeline({list(self.layers)})"


def _checked(layer: Any) -> Layer:
    kind = type(layer)
    if kind.__module__.startswith("keras.") and kind.__name__.startswith("Rand"):
        raise TypeError(
            f"layers has Keras's {kind.__name__}, whose draws cannot be resumed; use the layers of "
            "hr.layers"
        )
    if isinstance(layer, type) or not callable(layer):
        raise TypeError(f"layers must hold layers or functions, got {checks.brief(layer)}")
    return checks.function("layers", layer)


def _flattened(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield from _flattened(layer.layers) if isinstance(layer, Pipeline) else [layer]


def _data_format(layer: Layer) -> str | None:
    return layer.data_format if isinstance(layer, ImageLayer) else None
