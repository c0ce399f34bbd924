"""`tf.raw_ops`: the warp on which augmentations such as RandAugment are written."""

from typing import Any

import numpy as np

from headrace.layers.images.base import checked_sampling
from headrace.layers.images.scene import Scene
from headrace.tensorflow.conversion import array
from headrace.tensorflow.dtypes import float32
from headrace.tensorflow.errors import UnimplementedError
from headrace.tensorflow.image.geometry import pixels_of, size_of
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.wrapping import op


@op
def ImageProjectiveTransformV3(
    *,
    images: Any,
    transforms: Any,
    output_shape: Any,
    interpolation: str,
    fill_value: Any = 0.0,
    fill_mode: str = "CONSTANT",
) -> Any:
    pixels, matrices = pixels_of(images, (4,)), array(transforms, float32)
    if matrices.shape not in ((1, 8), (len(pixels), 8)):
        raise ValueError(f"transforms must be 8 numbers for one or each image: {matrices.shape}")
    if matrices[:, 6:].any():
        raise UnimplementedError("transforms must be affine, so their last two numbers must be 0")
    sampling = checked_sampling(interpolation.lower(), fill_mode.lower(), float(fill_value))
    if sampling.fill_mode == "wrap":  # TensorFlow's period is one pixel shorter than the kernel's.
        raise UnimplementedError("fill_mode must be CONSTANT, REFLECT or NEAREST")
    scene = Scene(pixels, channels_first=False)
    each = np.broadcast_to(matrices[:, :6], (len(pixels), 6))
    scene.warp(each.tolist(), sampling, size_of(output_shape))
    return scene.result().astype(pixels.dtype, copy=False)


ImageProjectiveTransformV2 = ImageProjectiveTransformV3
__getattr__ = out_of_scope(__name__)
