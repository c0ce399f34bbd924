"""`tf.bitwise`."""

from typing import Any

import numpy as np

from headrace.tensorflow.operators import binary, unary
from headrace.tensorflow.scope import out_of_scope


def _shifting(shift: Any) -> Any:
    """TensorFlow limits a shift to the dtype's width."""
    return binary(lambda x, y: shift(x, np.clip(y, 0, 8 * x.itemsize - 1)), "iu", shift.__name__)


bitwise_and = binary(np.bitwise_and, "iu", "bitwise_and")
bitwise_or = binary(np.bitwise_or, "iu", "bitwise_or")
bitwise_xor = binary(np.bitwise_xor, "iu", "bitwise_xor")
invert = unary(np.invert, "iu", "invert")
left_shift, right_shift = _shifting(np.left_shift), _shifting(np.right_shift)
__getattr__ = out_of_scope(__name__)
