"""`tf.debugging`: assertions, which are checked at once."""

from typing import Any

import numpy as np

from headrace._core.data.checks import brief
from headrace.tensorflow.conversion import alike, array, integers
from headrace.tensorflow.dtypes import as_dtype
from headrace.tensorflow.errors import InvalidArgumentError
from headrace.tensorflow.operators import COMPARISONS
from headrace.tensorflow.ragged_tensor import flat, held
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Tensor, Value
from headrace.tensorflow.wrapping import unwrap


def _require(holds: Any, message: Any, problem: str, *values: Any) -> None:
    if not holds:
        said = unwrap(message) or ""
        said = said.decode(errors="replace") if isinstance(said, bytes) else said
        shown = problem.format(*(brief(unwrap(value)) for value in values))
        raise InvalidArgumentError(f"{said} {shown}".strip())


def Assert(condition: Any, data: Any, summarize: Any = None, name: Any = None) -> None:
    _require(array(condition, bool).all(), None, "an assertion failed: {}", data)


def _comparing(method: str, sign: str) -> Any:
    def check(x: Any, y: Any, message: Any = None, *_: Any, **__: Any) -> None:
        holds = flat(held(COMPARISONS[method](x, y))).all()
        _require(holds, message, f"x {sign} y does not hold for x = {{}} and y = {{}}", x, y)

    return check


def _against_zero(check: Any) -> Any:
    return lambda x, message=None, *_, **__: check(x, 0, message)


assert_equal, assert_none_equal = _comparing("eq", "=="), _comparing("ne", "!=")
assert_less, assert_less_equal = _comparing("lt", "<"), _comparing("le", "<=")
assert_greater, assert_greater_equal = _comparing("gt", ">"), _comparing("ge", ">=")
assert_positive, assert_negative = _against_zero(assert_greater), _against_zero(assert_less)
assert_non_negative = _against_zero(assert_greater_equal)
assert_non_positive = _against_zero(assert_less_equal)


def assert_near(
    x: Any, y: Any, rtol: Any = None, atol: Any = None, message: Any = None, **_: Any
) -> None:
    a, b = alike(x, y)
    relative, absolute = (
        10 * np.finfo(a.dtype).eps if t is None else float(t) for t in (rtol, atol)
    )
    _require((abs(a - b) < absolute + relative * abs(b)).all(), message, "{} is not near {}", x, y)


def _tensor(x: Any) -> Value:
    return x if isinstance(x, Value) else Tensor(array(x))


def assert_rank_in(x: Any, ranks: Any, message: Any = None, name: Any = None) -> None:
    shape = _tensor(x).shape
    _require(len(shape) in integers(ranks), message, "{} does not have the rank {}", shape, ranks)


def assert_rank(x: Any, rank: Any, message: Any = None, name: Any = None) -> None:
    assert_rank_in(x, rank, message)


def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: Any = None) -> None:
    shape = _tensor(x).shape
    _require(len(shape) >= int(rank), message, "{} has a rank below {}", shape, rank)


def assert_scalar(tensor: Any, message: Any = None, name: Any = None) -> None:
    assert_rank(tensor, 0, message)


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: Any = None) -> None:
    if (dtype := _tensor(tensor).dtype) is not as_dtype(tf_type):
        raise TypeError(
            f"{message or ''} expected {as_dtype(tf_type).name}, got {dtype.name}".strip()
        )


def assert_integer(x: Any, message: Any = None, name: Any = None) -> None:
    if not (dtype := _tensor(x).dtype).is_integer:
        raise TypeError(f"{message or ''} expected integers, got {dtype.name}".strip())


def is_numeric_tensor(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


def check_numerics(tensor: Any, message: Any, name: Any = None) -> Tensor:
    _require(np.isfinite(values := array(tensor)).all(), message, "{} has NaN or infinity", tensor)
    return Tensor(values)


def assert_all_finite(x: Any, message: Any, name: Any = None) -> Tensor:
    return check_numerics(x, message)


__getattr__ = out_of_scope(__name__)
