"""Works out where the windows lie, and hands the array to the kernel."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace._core.data.elements import refuse_huge_range
from headrace._core.data.host import host
from headrace._core.data.machine import check_fits
from headrace._core.run.threads import MOST_THREADS
from headrace.nn.arguments import split_axes


class _Axis(NamedTuple):
    """Window `i` covers the input from `i * stride - before` up to `i * stride + after`."""

    size: int = 1
    outputs: int = 1
    stride: int = 1
    before: int = 0
    after: int = 1


@dataclass(frozen=True)
class Pooling:
    """Checked arguments, and the names and value that errors should quote to the caller."""

    average: bool
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str | tuple[tuple[int, int], ...]
    channels_first: bool
    input_name: str
    window_name: str
    given_window: object

    def apply(self, value: ArrayLike) -> NDArray[Any]:
        array = self._array(value)
        sizes, (batch, channels) = split_axes(array.shape, self.channels_first)
        axes = [self._axis(number, sizes) for number in range(len(sizes))]
        outputs = [axis.outputs for axis in axes]
        if self.channels_first:
            shape = (batch, channels, *outputs)
            batch, channels = batch * channels, 1
        else:
            shape = (batch, *outputs, channels)
        dtype = array.dtype.newbyteorder("=")
        if array.size == 0:
            return np.empty(shape, dtype)

        working = np.dtype(np.float32) if dtype == np.float16 else dtype
        remedy = "pool fewer items at a time"
        if array.dtype != working or not (array.flags.c_contiguous and array.flags.aligned):
            check_fits(array.size * working.itemsize, f"a copy of {self.input_name}", remedy)
            array = array.astype(working, order="C")
        check_fits(math.prod(shape) * working.itemsize, f"a result of shape {shape}", remedy)
        result = np.empty(shape, working)
        axes = [_Axis()] * (3 - len(axes)) + axes
        _native.pool(
            array.reshape(batch, *(axis.size for axis in axes), channels),
            result.reshape(batch, *(axis.outputs for axis in axes), channels),
            np.array([(axis.stride, axis.before, axis.after) for axis in axes], np.int64),
            self.average,
            min(host().cores, MOST_THREADS),
        )
        return result.astype(dtype, copy=False)

    def _array(self, value: ArrayLike) -> NDArray[Any]:
        name, rank = self.input_name, len(self.window)
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; choose the masked values with .filled()")
        refuse_huge_range(value, name)
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be an array, got {brief(value)}: {error}") from None
        if array.dtype.kind not in "iuf" or array.dtype.char == "g":
            raise TypeError(
                f"{name} must hold integers, float16, float32 or float64; got {array.dtype}, so "
                "convert it first"
            )
        if array.ndim != rank + 2:
            spatial = ", ".join(["depth", "height", "width"][-rank:])
            layout = f"channels, {spatial}" if self.channels_first else f"{spatial}, channels"
            raise ValueError(
                f"{name} must have the {rank + 2} axes (batch, {layout}), got shape {array.shape}"
            )
        return array

    def _axis(self, number: int, sizes: tuple[int, ...]) -> _Axis:
        size, window, stride = sizes[number], self.window[number], self.strides[number]
        if self.padding == "SAME":
            outputs = -(-size // stride)
            before = max((outputs - 1) * stride + window - size, 0) // 2
        else:
            before, behind = (0, 0) if isinstance(self.padding, str) else self.padding[number]
            if size == 0 or window > before + size + behind:
                raise ValueError(
                    f"{self.window_name} {brief(self.given_window)} is larger than the input, "
                    f"whose spatial shape is {sizes}, with padding {brief(self.padding)}; use a "
                    "smaller window or SAME padding"
                )
            outputs = (before + size + behind - window) // stride + 1
        # Reaching further than the input changes nothing, so any number is cut to fit the kernel.
        after = min(window - before, size)
        before = min(before, (outputs - 1) * stride)
        return _Axis(size, outputs, stride if outputs > 1 else 1, before, after)
