"""`tf.keras.applications`: the `preprocess_input` of each family of models."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Tensor

# ImageNet's statistics. Caffe's models take blue first, and levels up to 255.
_CAFFE_MEAN = 103.939, 116.779, 123.68
_TORCH_MEAN, _TORCH_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_FAMILIES = {
    "caffe": "resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
    "torch": "densenet",
}
_SCALING_THEMSELVES = "convnext efficientnet efficientnet_v2 mobilenet_v3"


def _scaled(pixels: Any, is_first: bool, mode: str) -> Any:
    def by_channel(values: tuple[float, ...]) -> Any:
        return np.array(values, pixels.dtype).reshape((3, 1, 1) if is_first else 3)

    if mode == "tf":
        return pixels / 127.5 - 1
    if mode == "torch":
        return (pixels / 255 - by_channel(_TORCH_MEAN)) / by_channel(_TORCH_DEVIATION)
    return np.flip(pixels, -3 if is_first else -1) - by_channel(_CAFFE_MEAN)


def _preprocess_input(x: Any, data_format: str | None = None, mode: str = "caffe") -> Any:
    if mode not in _FAMILIES:
        raise ValueError(f"mode must be 'caffe', 'tf' or 'torch', got {mode!r}")
    if data_format not in (None, "channels_first", "channels_last"):
        raise ValueError(f"data_format must be channels_first or channels_last: {data_format!r}")
    is_first = data_format == "channels_first"
    if not isinstance(x, Tensor):
        pixels = np.asarray(x)
        return _scaled(pixels if pixels.dtype.kind == "f" else np.float32(pixels), is_first, mode)
    if not x.dtype.is_floating:
        raise DTypeError(f"preprocess_input takes floats, got {x.dtype.name}; use tf.cast")
    return Tensor(_scaled(x._value, is_first, mode))


def _unchanged(x: Any, data_format: str | None = None) -> Any:
    return x


imagenet_utils = SimpleNamespace(preprocess_input=_preprocess_input)
for _mode, _names in _FAMILIES.items():
    _family = SimpleNamespace(preprocess_input=functools.partial(_preprocess_input, mode=_mode))
    globals().update(dict.fromkeys(_names.split(), _family))
_family = SimpleNamespace(preprocess_input=_unchanged)
globals().update(dict.fromkeys(_SCALING_THEMSELVES.split(), _family))
__getattr__ = out_of_scope(__name__)
