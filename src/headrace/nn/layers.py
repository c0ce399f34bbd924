"""Keras's pooling layers, as callables on arrays."""

from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.typing import ArrayLike, NDArray

from headrace._core.data.checks import brief
from headrace.nn import arguments
from headrace.nn.pooling import Pooling


class _PoolingLayer:
    _rank: ClassVar[int]
    _average: ClassVar[bool]

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        """`strides` defaults to `pool_size`, and `data_format` to "channels_last"."""
        rank = self._rank
        window = arguments.window_sizes("pool_size", pool_size, rank, [rank])
        steps = (
            window if strides is None else arguments.window_sizes("strides", strides, rank, [rank])
        )
        if data_format is not None:
            data_format = _option("data_format", data_format, "channels_last", "channels_first")
        self.name = name
        self._pooling = Pooling(
            average=self._average,
            window=window,
            strides=steps,
            padding=_option("padding", padding, "valid", "same").upper(),
            channels_first=data_format == "channels_first",
            input_name="inputs",
            window_name="pool_size",
            given_window=pool_size,
        )

    def __call__(self, inputs: ArrayLike) -> NDArray[Any]:
        return self._pooling.apply(inputs)

    @property
    def pool_size(self) -> tuple[int, ...]:
        return self._pooling.window

    @property
    def strides(self) -> tuple[int, ...]:
        return self._pooling.strides

    @property
    def padding(self) -> str:
        return str(self._pooling.padding).lower()

    @property
    def data_format(self) -> str:
        return "channels_first" if self._pooling.channels_first else "channels_last"

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(pool_size={brief(self.pool_size)}, "
            f"strides={brief(self.strides)}, padding={self.padding!r}, "
            f"data_format={self.data_format!r})"
        )


def _option(name: str, value: Any, *choices: str) -> str:
    """Keras reads its options in either case."""
    known = isinstance(value, str) and value.lower() in choices
    return arguments.choice(name, value.lower() if known else value, choices)


class MaxPooling1D(_PoolingLayer):
    """Takes the maximum of each window of a (batch, width, channels) array."""

    _rank, _average = 1, False


class MaxPooling2D(_PoolingLayer):
    """Takes the maximum of each window of a (batch, height, width, channels) array."""

    _rank, _average = 2, False


class MaxPooling3D(_PoolingLayer):
    """Takes the maximum of each window of a (batch, depth, height, width, channels) array."""

    _rank, _average = 3, False


class AveragePooling1D(_PoolingLayer):
    """Takes the mean of each window of a (batch, width, channels) array."""

    _rank, _average = 1, True


class AveragePooling2D(_PoolingLayer):
    """Takes the mean of each window of a (batch, height, width, channels) array."""

    _rank, _average = 2, True


class AveragePooling3D(_PoolingLayer):
    """Takes the mean of each window of a (batch, depth, height, width, channels) array."""

    _rank, _average = 3, True
