"""The part of TensorFlow that input pipelines use, on NumPy: `import headrace.tensorflow as tf`."""

# ruff: noqa: F401, F403
import importlib
from types import SimpleNamespace
from typing import Any

from headrace.tensorflow import data, debugging, dtypes, errors, linalg, math, nest, ragged, sparse
from headrace.tensorflow.control import *
from headrace.tensorflow.debugging import (
    Assert,
    assert_equal,
    assert_greater,
    assert_less,
    assert_rank,
)
from headrace.tensorflow.dtypes import (
    DType,
    as_dtype,
    bool,
    complex64,
    complex128,
    double,
    float16,
    float32,
    float64,
    half,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip
from headrace.tensorflow.installing import installed
from headrace.tensorflow.linalg import einsum, matmul, norm, tensordot
from headrace.tensorflow.making import *
from headrace.tensorflow.messages import make_ndarray, make_tensor_proto
from headrace.tensorflow.picking import *
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.shaping import *
from headrace.tensorflow.sparse_tensor import SparseTensor
from headrace.tensorflow.specs import (
    RaggedTensorSpec,
    SparseTensorSpec,
    TensorSpec,
    TypeSpec,
    type_spec_from_value,
)  # fmt: skip
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.variables import Variable

__version__ = "2.22.0"  # Of the TensorFlow whose results these are; programs compare it.
version = SimpleNamespace(VERSION=__version__)
__internal__ = SimpleNamespace(EagerTensor=Tensor)
newaxis = None

_MODULES = """audio autograph bitwise compat config distribute feature_column image io keras
    lookup nn random raw_ops signal strings train"""
_OF_VERSION_1 = ("ceil", "extract_image_patches", "log", "reverse_v2")
_OF_MATH = """abs acos acosh add add_n argmax argmin asin asinh atan atan2 atanh clip_by_norm
    clip_by_value complex cos cosh cumsum divide equal exp floor greater greater_equal
    histogram_fixed_width histogram_fixed_width_bins less less_equal logical_and logical_not
    logical_or maximum minimum multiply negative not_equal pow reduce_all reduce_any
    reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum round scalar_mul
    sigmoid sign sin sinh sqrt square subtract tan tanh truediv truncatediv truncatemod"""
globals().update({name: getattr(math, name) for name in _OF_MATH.split()})
vars(dtypes).update({name: globals()[name] for name in ("cast", "complex", "saturate_cast")})


def __getattr__(name: str) -> Any:
    if name in _MODULES.split():
        return importlib.import_module(f"{__name__}.{name}")
    if name == "as_string":
        return __getattr__("strings").as_string
    if name in _OF_VERSION_1:
        return getattr(__getattr__("compat").v1, name)
    if name == "bfloat16":
        return dtypes.bfloat16
    return out_of_scope(__name__)(name)
