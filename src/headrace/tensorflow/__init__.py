"""The part of TensorFlow that input pipelines use, on NumPy: `import headrace.tensorflow as tf`."""

import importlib
from typing import Any

from headrace.tensorflow import dtypes, errors
from headrace.tensorflow.dtypes import *  # noqa: F403
from headrace.tensorflow.ragged_tensor import RaggedTensor
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.shapes import TensorShape
from headrace.tensorflow.sparse_tensor import SparseTensor
from headrace.tensorflow.tensor import Tensor

__all__ = ["RaggedTensor", "SparseTensor", "Tensor", "TensorShape", "dtypes", "errors"]

_MODULES = {
    "audio",
    "data",
    "random",
    "nest",
    "feature_column",
    "image",
    "io",
    "keras",
    "lookup",
    "nn",
    "signal",
    "strings",
}


def constant(value: Any, dtype: Any = None) -> Tensor:
    from headrace.tensorflow.tensor import array

    return Tensor(array(value, dtype))


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    return out_of_scope(__name__)(name)
