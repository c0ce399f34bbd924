"""The pooling functions of tf.nn."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from headrace.nn import arguments
from headrace.nn.pooling import Pooling

Sizes = int | Sequence[int]
Padding = str | Sequence[Sequence[int]]

_FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def _pooling(
    rank: int,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None,
    *,
    average: bool,
) -> Pooling:
    channels_first = data_format is not None and arguments.choice(
        "data_format", data_format, _FORMATS[rank]
    ).startswith("NC")
    window = arguments.spatial_sizes("ksize", ksize, rank, channels_first)
    takes_pairs = not average and rank < 3  # As in tf.nn.
    return Pooling(
        average=average,
        window=window,
        strides=arguments.spatial_sizes("strides", strides, rank, channels_first),
        padding=(
            arguments.explicit_padding(padding, window, channels_first)
            if takes_pairs and arguments.is_list(padding)
            else arguments.choice("padding", padding, ("VALID", "SAME"))
        ),
        channels_first=channels_first,
        input_name="input",
        window_name="ksize",
        given_window=ksize,
    )


def max_pool1d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> NDArray[Any]:
    """The maximum of each window of a (batch, width, channels) array.

    `ksize` and `strides` are integers, or lists of 1 or 3. `padding` is "VALID", "SAME",
    or a [before, after] pair for each axis.
    With "NCW", the channels come second. `name` is ignored.
    A window that holds NaN gives NaN.
    """
    return _pooling(1, ksize, strides, padding, data_format, average=False).apply(input)


def max_pool2d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> NDArray[Any]:
    """The maximum of each window of a (batch, height, width, channels) array.

    `ksize` and `strides` are integers, or lists of 1, 2 or 4. `padding` is "VALID", "SAME",
    or a [before, after] pair for each axis.
    With "NCHW", the channels come second. `name` is ignored.
    A window that holds NaN gives NaN.
    """
    return _pooling(2, ksize, strides, padding, data_format, average=False).apply(input)


def max_pool3d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> NDArray[Any]:
    """The maximum of each window of a (batch, depth, height, width, channels) array.

    `ksize` and `strides` are integers, or lists of 1, 3 or 5. `padding` is "VALID" or "SAME".
    With "NCDHW", the channels come second. `name` is ignored.
    A window that holds NaN gives NaN.
    """
    return _pooling(3, ksize, strides, padding, data_format, average=False).apply(input)


def avg_pool1d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> NDArray[Any]:
    """The mean of each window of a (batch, width, channels) array.

    `ksize` and `strides` are integers, or lists of 1 or 3. `padding` is "VALID" or "SAME".
    With "NCW", the channels come second. `name` is ignored.
    Padding is not counted, and the mean of integers is rounded to the nearest, ties to even.
    """
    return _pooling(1, ksize, strides, padding, data_format, average=True).apply(input)


def avg_pool2d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> NDArray[Any]:
    """The mean of each window of a (batch, height, width, channels) array.

    `ksize` and `strides` are integers, or lists of 1, 2 or 4. `padding` is "VALID" or "SAME".
    With "NCHW", the channels come second. `name` is ignored.
    Padding is not counted, and the mean of integers is rounded to the nearest, ties to even.
    """
    return _pooling(2, ksize, strides, padding, data_format, average=True).apply(input)


def avg_pool3d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> NDArray[Any]:
    """The mean of each window of a (batch, depth, height, width, channels) array.

    `ksize` and `strides` are integers, or lists of 1, 3 or 5. `padding` is "VALID" or "SAME".
    With "NCDHW", the channels come second. `name` is ignored.
    Padding is not counted, and the mean of integers is rounded to the nearest, ties to even.
    """
    return _pooling(3, ksize, strides, padding, data_format, average=True).apply(input)
