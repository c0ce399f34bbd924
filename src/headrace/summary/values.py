"""What a summary holds: checked numbers, histograms and PNG images, all of bounded size."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, unmasked
from headrace._core.data.machine import check_fits
from headrace._core.data.png import PNG_COLOR_TYPES, as_png

MAX_BUCKETS = 1000
MAX_HISTOGRAM_VALUES = 2**31
MAX_PIXELS = 2**21


def utf8(name: str, value: Any, most_bytes: int) -> bytes:
    try:
        data = checks.text(name, value[: most_bytes + 1] if isinstance(value, str) else value)
        encoded = data.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} must be valid Unicode, got {checks.brief(value)}") from None
    if len(encoded) > most_bytes:
        raise ValueError(
            f"{name} must have at most {most_bytes:,} bytes in UTF-8, got {len(value):,} "
            "characters; shorten it"
        )
    return encoded


def _count(value: Any) -> int:
    """How many numbers `value` holds, found without converting it."""
    count = 1
    for _ in range(64):
        if not (isinstance(value, list | tuple | range) and value):
            break
        count *= len(value[: 2**62])
        value = value[0]
    shape = getattr(value, "shape", ())
    return count * math.prod(n or 0 for n in shape) if isinstance(shape, tuple) else count


def _numbers(value: Any, most: int, demand: str) -> Array:
    """`value` as real numbers on the host, without a copy where that is possible."""
    count = _count(value)
    if count > most:
        raise ValueError(f"value has {count:,} numbers, but {demand}")
    if isinstance(value, list | tuple | range):
        check_fits(8 * count, "converting value to an array", "pass a sample of it")
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            value = value.detach().cpu()
            if value.is_floating_point() and value.element_size() < 4:
                value = value.float()  # NumPy has no bfloat16.
        array = unmasked(value, "value")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"value must be an array of real numbers: {error}") from None
    if not np.can_cast(array.dtype, np.longdouble):
        raise TypeError(f"value must hold real numbers, got {checks.brief(value)}")
    return array


def scalar(value: Any) -> float:
    array = _numbers(value, 1, "add_scalar takes one; reduce it, or use add_histogram")
    if not array.size:
        raise ValueError("value is empty, but add_scalar takes one number")
    with np.errstate(over="ignore"):
        return float(array.astype(np.float32).item())


def _finite_chunks(array: Array) -> Iterator[Array]:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    chunks: Any = np.nditer(array, flags, op_dtypes=["f8"], casting="unsafe", buffersize=1 << 16)
    for chunk in chunks:
        if len(finite := chunk[np.isfinite(chunk)]):
            yield finite


def histogram(value: Any, buckets: int) -> tuple[dict[str, Any], int]:
    """The fields of a `HistogramProto`, and how many values it leaves out for not being finite."""
    demand = f"a histogram takes at most {MAX_HISTOGRAM_VALUES:,}; pass a sample"
    array = _numbers(value, MAX_HISTOGRAM_VALUES, demand)
    low, high, total, squares = math.inf, -math.inf, 0.0, 0.0
    with np.errstate(all="ignore"):
        for chunk in _finite_chunks(array):
            low, high = min(low, chunk.min()), max(high, chunk.max())
            total, squares = total + chunk.sum(), squares + np.square(chunk).sum()
        if low > high:
            return {}, array.size
        # `high - low` may overflow, and a narrow range may hold fewer floats than buckets.
        shares = np.linspace(0, 1, buckets + 1)
        edges = np.unique(np.clip(low * (1 - shares) + high * shares, low, high))
        edges = edges if low < high else np.array([low, high])
        counts = np.zeros(len(edges) - 1, np.int64)
        for chunk in _finite_chunks(array):
            counts += np.histogram(chunk, edges)[0]
    count = int(counts.sum())
    fields = {
        "min": low,
        "max": high,
        "num": count,
        "sum": total,
        "sum_squares": squares,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
    return fields, array.size - count


def _pixels(value: Any) -> Array:
    demand = f"an image may have at most {MAX_PIXELS:,} pixels; scale it down"
    array = _numbers(value, 4 * MAX_PIXELS, demand)
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in PNG_COLOR_TYPES or not pixels.size:
        raise ValueError(
            "value must have the shape (height, width) or (height, width, 1, 3 or 4), got "
            f"{array.shape}; pass one image, and move its channels to the last axis"
        )
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise ValueError(f"value has the shape {array.shape}, but {demand}")
    top = 255 if pixels.dtype.kind in "iu" else 1
    low, high = float(pixels.min()), float(pixels.max())
    if not 0 <= low <= high <= top:
        raise ValueError(
            f"value must lie between 0 and {top} for {array.dtype}, got {low:g} to {high:g}; "
            "rescale or clip it"
        )
    return (pixels if top == 255 else np.rint(pixels.astype(np.float32) * 255)).astype(np.uint8)


def image(value: Any) -> dict[str, Any]:
    """The fields of a `Summary.Image`."""
    pixels = _pixels(value)
    height, width, channels = pixels.shape
    png = as_png(pixels)
    return {"height": height, "width": width, "colorspace": channels, "encoded_image_string": png}
