"""Native code for the usual case of an operation, on small tensors of numbers.

Python's checks take several times as long as such work. A shortcut declines whatever is not usual,
every fault included, so the Python function alone defines what an operation means.
"""

import functools
import operator
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace.tensorflow.tensor import Function

_UFUNCS: dict[Function, Function] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
}


def with_shortcut(function: Function, name: str | None = None) -> Function:
    """The operation, which first tries the shortcut of its name."""
    shortcut = _native.SHORTCUTS[name or function.__name__]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = shortcut(args, kwargs)
        return function(*args, **kwargs) if result is None else result

    return call


def ufunc_rule(compute: Function, kinds: str) -> tuple[Function, bytes]:
    """Tells a shortcut that an operation is `compute` for these kinds of dtype.

    It declines any function that is no ufunc. The ufunc's loop must never raise.
    """
    return _UFUNCS.get(compute, compute), kinds.encode()
