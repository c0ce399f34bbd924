"""`tf.compat.v1`: the names of `tf`, and the older ones that input pipelines use."""

import functools
from typing import Any

from headrace.tensorflow import making, math, picking, reductions, shaping
from headrace.tensorflow.compat import v2
from headrace.tensorflow.compat.v2 import enable_v2_behavior as enable_v2_behavior
from headrace.tensorflow.conversion import array
from headrace.tensorflow.tensor import Tensor

_MOVED = {
    "debugging": "assert_greater_equal assert_less_equal assert_non_negative assert_positive",
    "io": "FixedLenFeature FixedLenSequenceFeature VarLenFeature decode_csv decode_raw "
    "parse_example parse_single_example parse_single_sequence_example read_file",
    "math": "ceil count_nonzero cumprod floordiv floormod imag is_finite is_inf is_nan log log1p "
    "logical_xor mod real rsqrt segment_max segment_sum squared_difference unsorted_segment_max "
    "unsorted_segment_sum",
}
_RENAMED = {name: f"{home}.{name}" for home, names in _MOVED.items() for name in names.split()} | {
    "image": "image.v1",
    "strings": "strings.v1",
    "matrix_band_part": "linalg.band_part",
    "random_crop": "image.random_crop",
    "random_normal": "random.normal",
    "random_shuffle": "random.shuffle",
    "random_uniform": "random.uniform",
    "reverse_v2": "reverse",
    "set_random_seed": "random.set_seed",
    "sparse_tensor_to_dense": "sparse.to_dense",
    "string_join": "strings.join",
    "string_to_number": "strings.to_number",
    "truncated_normal": "random.truncated_normal",
    "where_v2": "where",
}

enable_eager_execution = enable_v2_behavior
to_float = functools.partial(making.cast, dtype="float32")
to_int32 = functools.partial(making.cast, dtype="int32")
to_int64 = functools.partial(making.cast, dtype="int64")


def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    """Here a vector of conditions picks whole rows, where `tf.where` would pick columns."""
    if x is not None and (chosen := array(condition)).ndim == 1:
        condition = Tensor(chosen.reshape(-1, *[1] * (array(x).ndim - 1)))
    return picking.where(condition, x, y)


def expand_dims(input: Any, axis: Any = None, name: Any = None, dim: Any = None) -> Any:
    return shaping.expand_dims(input, dim if axis is None else axis)


def argmax(
    input: Any, axis: Any = None, name: Any = None, dimension: Any = None, **kwargs: Any
) -> Any:
    return reductions.argmax(input, dimension if axis is None else axis, **kwargs)


def _with_older_keywords(name: str, **newer: str) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(v2, name)(*args, **{newer.get(k, k): v for k, v in kwargs.items()})

    return call


squeeze = _with_older_keywords("squeeze", squeeze_dims="axis")
reduce_sum, reduce_prod, reduce_max, reduce_min, reduce_mean, reduce_all, reduce_any = (
    _with_older_keywords(f"reduce_{name}", keep_dims="keepdims", reduction_indices="axis")
    for name in ("sum", "prod", "max", "min", "mean", "all", "any")
)


def div(x: Any, y: Any, name: Any = None) -> Any:
    return (math.floordiv if array(x).dtype.kind in "iu" else math.truediv)(x, y)


def batch_gather(params: Any, indices: Any, name: Any = None) -> Any:
    return picking.gather(params, indices, batch_dims=array(indices).ndim - 1)


def extract_image_patches(
    images: Any,
    ksizes: Any = None,
    strides: Any = None,
    rates: Any = None,
    padding: Any = None,
    name: Any = None,
    sizes: Any = None,
) -> Any:
    patch = sizes if ksizes is None else ksizes
    return v2.image.extract_patches(images, patch, strides, rates, padding)


def __getattr__(name: str) -> Any:
    return functools.reduce(getattr, _RENAMED.get(name, name).split("."), v2)
