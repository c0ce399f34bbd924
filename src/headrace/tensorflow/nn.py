"""`tf.nn`: pooling, and the filters and activations that input pipelines use."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.nn import functions
from headrace.tensorflow import math, picking
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.math import (  # noqa: F401
    l2_normalize,
    log_softmax,
    sigmoid,
    softmax,
    softplus,
    tanh,
    top_k,
)  # fmt: skip
from headrace.tensorflow.operators import REALS, unary
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import op

relu = unary(lambda x: np.maximum(x, x.dtype.type(0)), REALS, "relu")
relu6 = unary(lambda x: x.clip(0, 6), REALS, "relu6")


@op
def leaky_relu(features: Any, alpha: Any = 0.2) -> Any:
    values = array(features)
    values = values.astype(np.float32) if values.dtype.kind in "iu" else values
    return np.where(values > 0, values, values * float(alpha))


def moments(x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: Any = None) -> Any:
    return math.reduce_mean(x, axes, keepdims), math.reduce_variance(x, axes, keepdims)


def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: Any = None) -> Any:
    if max_norm is not None:
        params = math.clip_by_norm(params, max_norm, list(range(1, array(params).ndim)))
    return picking.gather(params, ids)


def _pooling(kind: str, rank: int | None = None) -> Function:
    def pool(input: Any, ksize: Any, strides: Any, padding: Any, data_format: Any = None) -> Any:
        values = array(input)
        if (axes := rank or values.ndim - 2) not in (1, 2, 3) or values.ndim != axes + 2:
            raise ValueError(
                f"input needs a batch, channels and the axes to pool; got {values.shape}"
            )
        if kind == "avg" and values.dtype.kind != "f":
            raise DTypeError(f"input must hold floats, got {values.dtype}; use tf.cast")
        return getattr(functions, f"{kind}_pool{axes}d")(
            values, ksize, strides, padding, data_format
        )

    pool.__name__ = f"{kind}_pool"
    return op(pool)


max_pool, max_pool1d, max_pool2d, max_pool3d = (_pooling("max", n) for n in (None, 1, 2, 3))
avg_pool, avg_pool1d, avg_pool2d, avg_pool3d = (_pooling("avg", n) for n in (None, 1, 2, 3))


@op
def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    data_format: Any = None,
    dilations: Any = None,
) -> Any:
    if pooling_type not in ("MAX", "AVG") or (dilations is not None and set(dilations) != {1}):
        raise ValueError("pooling_type must be 'MAX' or 'AVG', and dilations are not supported")
    reduce = max_pool if pooling_type == "MAX" else avg_pool
    return reduce(input, window_shape, strides or 1, padding, data_format)


def _spatial(name: str, value: Any, rank: int) -> list[int]:
    sizes = [1] if value is None else integers(value)
    if len(sizes) == rank + 2 and sizes[0] == sizes[-1] == 1:
        sizes = sizes[1:-1]
    if len(sizes) not in (1, rank) or min(sizes) < 1:
        raise ValueError(f"{name} must be positive, with one number for each of {rank} axes")
    return sizes * (rank // len(sizes))


def _taps(
    values: Any,
    kernel: Any,
    rank: int,
    strides: Any,
    padding: Any,
    data_format: Any,
    dilations: Any,
    fill: Any = 0,
) -> Iterator[tuple[Any, Any]]:
    """For each place in the kernel: its weights, and the values under it in all windows."""
    if (data_format or "").startswith("NC"):
        raise ValueError(f"the channels must come last, got the data_format {data_format!r}")
    if values.ndim != rank + 2 or kernel.ndim <= rank or kernel.shape[rank] != values.shape[-1]:
        raise ValueError(
            f"a filter of the shape {kernel.shape} does not fit the input's {values.shape}"
        )
    steps, gaps = _spatial("strides", strides, rank), _spatial("dilations", dilations, rank)
    sides, spans = np.array(values.shape[1:-1]), (np.array(kernel.shape[:rank]) - 1) * gaps + 1
    if padding == "SAME":
        extra = np.maximum((sides - 1) // steps * steps + spans - sides, 0)
        padding = [(0, 0), *zip(extra // 2, extra - extra // 2, strict=True), (0, 0)]
    elif isinstance(padding, str) and padding != "VALID":
        raise ValueError(f"padding must be 'VALID', 'SAME' or pairs of numbers, got {padding!r}")
    padded = values if padding == "VALID" else np.pad(values, padding, constant_values=fill)
    if (room := padded.shape[1:-1] - spans + 1).min() < 0:
        raise ValueError(
            f"a filter of the shape {kernel.shape} is larger than the input {values.shape}"
        )
    for place in itertools.product(*map(range, kernel.shape[:rank])):
        starts = np.multiply(place, gaps)
        yield kernel[place], padded[:, *map(slice, starts, starts + room, steps)]


def _floats(input: Any, filters: Any, rank: int) -> list[Any]:
    values, kernel = alike(input, filters)
    if values.dtype.kind != "f":
        raise DTypeError(f"input must hold floats, got {values.dtype}; use tf.cast")
    if kernel.ndim != rank + 2:
        raise ValueError(f"the filters must have {rank + 2} axes, got the shape {kernel.shape}")
    return [values, kernel]


def _convolved(rank: int, input: Any, filters: Any, *settings: Any) -> Any:
    values, kernel = _floats(input, filters, rank)
    return sum(under @ weights for weights, under in _taps(values, kernel, rank, *settings))


@op
def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: Any = "NWC",
    dilations: Any = None,
) -> Any:
    return _convolved(1, input, filters, stride, padding, data_format, dilations)


@op
def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: Any = "NHWC",
    dilations: Any = None,
) -> Any:
    return _convolved(2, input, filters, strides, padding, data_format, dilations)


@op
def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: Any = None,
    dilations: Any = None,
    *,
    rate: Any = None,
) -> Any:
    """`rate` is TensorFlow 1's name for `dilations`."""
    values, kernel = _floats(input, filter, 2)
    total: Any = 0
    for weights, under in _taps(
        values, kernel, 2, strides, padding, data_format, rate or dilations
    ):
        # NumPy is slow along an axis as short as a pixel, so whole rows are multiplied.
        spread = under if weights.shape[1] == 1 else under.repeat(weights.shape[1], axis=3)
        rows = spread.reshape(*spread.shape[:2], spread.shape[2] * weights.size)
        total += rows * np.tile(weights.ravel(), spread.shape[2])
    return total.reshape(spread.shape)


@op
def dilation2d(
    input: Any, filters: Any, strides: Any, padding: Any, data_format: Any, dilations: Any
) -> Any:
    values, kernel = alike(input, filters)
    wide = values.astype(np.result_type(values, np.float32))
    taps = _taps(wide, kernel, 2, strides, padding, data_format, dilations, -np.inf)
    return functools.reduce(np.maximum, (under + weights for weights, under in taps)).astype(
        values.dtype
    )


def erosion2d(value: Any, filters: Any, *args: Any, **kwargs: Any) -> Any:
    values, kernel = alike(value, filters)
    return -dilation2d(-values, kernel[::-1, ::-1], *args, **kwargs)


def _blocks(input: Any, block_size: int, data_format: str) -> Any:
    if (values := array(input)).ndim != 4 or block_size < 2 or data_format != "NHWC":
        raise ValueError("input must have the four axes NHWC, and block_size be at least 2")
    return values


@op
def space_to_depth(input: Any, block_size: int, data_format: str = "NHWC") -> Any:
    count, height, width, channels = (values := _blocks(input, block_size, data_format)).shape
    rows, columns = height // block_size, width // block_size
    cut = values.reshape(count, rows, block_size, columns, block_size, channels)
    return cut.swapaxes(2, 3).reshape(count, rows, columns, channels * block_size**2)


@op
def depth_to_space(input: Any, block_size: int, data_format: str = "NHWC") -> Any:
    count, height, width, channels = (values := _blocks(input, block_size, data_format)).shape
    cut = values.reshape(count, height, width, block_size, block_size, channels // block_size**2)
    return cut.swapaxes(2, 3).reshape(count, height * block_size, width * block_size, cut.shape[-1])


__getattr__ = out_of_scope(__name__)
