"""The table of everything that a vectorised function may call. A new operation is one entry.

A function may be listed if it has no effect, issues no warning other than through `np.errstate`,
and returns a dtype that depends on no value. With the rule None, it runs for each row.
"""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headrace._core.vectorise import arithmetic, growth, indexing, shapes
from headrace._core.vectorise.stand_ins import (
    NUMBERS,
    PYTHON_DTYPES,
    Listed,
    Rule,
    StandIn,
    Unread,
    Unsupported,
    call,
    first_of,
    varies,
)


def _named(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


_EXACT = """add subtract multiply divide floor_divide remainder fmod negative positive absolute fabs
    sign sqrt square floor ceil trunc rint equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert
    left_shift right_shift isnan isinf isfinite deg2rad rad2deg radians degrees"""
_APPROXIMATE = """exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh
    cosh tanh arcsinh arccosh arctanh cbrt hypot logaddexp reciprocal"""
_RESHAPES = "reshape ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d"
_BY_ROW = """zeros ones full eye identity arange linspace hanning hamming blackman tri tril triu
    meshgrid diag dot outer inner trace median percentile quantile ptp average interp convolve
    bincount isclose allclose array_equal nonzero flatnonzero unique delete take_along_axis
    nansum"""
_MATH = """sqrt exp expm1 log log2 log10 log1p pow sin cos tan tanh asin acos atan atan2 hypot floor
    ceil trunc fabs radians degrees isnan isinf isfinite erf prod"""

RULES: dict[Any, Rule | None] = {
    **{ufunc: arithmetic.exact(ufunc) for ufunc in _named(np, _EXACT)},
    **{ufunc: arithmetic.approximate(ufunc) for ufunc in _named(np, _APPROXIMATE)},
    **{ufunc: arithmetic.extreme(ufunc) for ufunc in (np.maximum, np.minimum)},
    **{f: arithmetic.reduction(f) for f in _named(np, "sum prod mean std var min max any all")},
    **{f: arithmetic.by_value(f) for f in _named(np, "round around nan_to_num")},
    np.isin: Rule(arithmetic.isin),
    np.digitize: Rule(arithmetic.digitize),
    **{f: arithmetic.along_axis(f, None) for f in _named(np, "argmax argmin cumsum cumprod")},
    **{f: arithmetic.along_axis(f, -1) for f in (np.sort, np.argsort)},
    **{f: shapes.split(f) for f in (np.split, np.array_split)},
    **dict.fromkeys([*NUMBERS, np.array, np.asarray, np.ascontiguousarray], Rule(arithmetic.cast)),
    **dict.fromkeys(_named(np, _RESHAPES), Rule(shapes.reshape)),
    **dict.fromkeys([*_named(np, _BY_ROW), round, divmod]),
    np.amin: arithmetic.reduction(np.min),
    np.amax: arithmetic.reduction(np.max),
    np.count_nonzero: arithmetic.reduction(np.count_nonzero),
    np.copy: Rule(lambda first, value: arithmetic.cast(first, value)),
    np.power: arithmetic.power(np.power),
    np.where: Rule(arithmetic.where, 3),
    np.clip: Rule(arithmetic.clip),
    np.searchsorted: Rule(arithmetic.searchsorted, 2),
    np.matmul: Rule(arithmetic.matmul, 2),
    np.linalg.norm: Rule(arithmetic.norm),
    np.take: Rule(indexing.take, 2),
    np.transpose: Rule(shapes.transpose),
    np.swapaxes: Rule(shapes.swapaxes),
    np.moveaxis: Rule(shapes.moveaxis),
    np.flip: Rule(shapes.flip),
    np.flipud: Rule(partial(shapes.flip, axis=0)),
    np.fliplr: Rule(partial(shapes.flip, axis=1)),
    np.rot90: Rule(shapes.rot90),
    np.roll: Rule(shapes.roll),
    np.repeat: Rule(shapes.repeat),
    np.tile: Rule(shapes.tile),
    np.broadcast_to: Rule(shapes.broadcast_to),
    sliding_window_view: Rule(shapes.windows),
    np.diff: Rule(shapes.diff),
    np.pad: Rule(shapes.pad),
    np.stack: Rule(shapes.stack),
    np.concatenate: Rule(shapes.concatenate),
    np.append: Rule(shapes.append, 2),
    np.hstack: Rule(shapes.hstack),
    np.vstack: Rule(shapes.vstack),
    np.dstack: Rule(shapes.side_by_side),
    np.column_stack: Rule(shapes.side_by_side),
}

_SAME_AS_FUNCTION = """reshape ravel squeeze transpose swapaxes repeat take clip round sum prod mean
    std var min max any all argmax argmin argsort cumsum cumprod copy dot"""
_OF_TEXT = "lower upper strip lstrip rstrip startswith endswith replace"
_METHODS: dict[str, Rule | None] = {
    **{name: RULES[getattr(np, name)] for name in _SAME_AS_FUNCTION.split()},
    **dict.fromkeys(_OF_TEXT.split()),
    "astype": Rule(arithmetic.cast),
    "flatten": Rule(shapes.reshape),
    "item": Rule(lambda first, value: arithmetic.python_number(first, value).reshape(-1)),
}
_FACTS = ("shape", "ndim", "size", "dtype")
_OF_CONTAINERS = "append extend insert pop get items keys values update setdefault index count"
# Whatever a function can reach, these attributes of it have no effect outside the call.
ATTRIBUTES = frozenset([*_METHODS, *_FACTS, *_OF_CONTAINERS.split(), "T", "tolist", "eps", "kind"])

_OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_UNREFLECTED = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


def _method(real: Callable[..., Any], rule: Rule | None) -> Callable[..., Any]:
    return lambda *arguments, **keywords: call(real, rule, *arguments, **keywords)


def _reflected(real: Callable[..., Any], rule: Rule) -> Callable[..., Any]:
    return lambda right, left: call(real, rule, left, right)


def _real_method(name: str) -> Callable[..., Any]:
    def real(value: Any, *arguments: Any, **keywords: Any) -> Any:
        return getattr(value, name)(*arguments, **keywords)

    return arithmetic.with_enough_values(real) if name in ("std", "var") else real


def _invert(value: Any) -> Any:
    if type(value) is bool:  # Python warns.
        raise Unsupported("applies ~ to a Python bool")
    return ~value


def _tolist(value: StandIn) -> Any:
    return [_tolist(part) for part in value] if value.first.ndim else value.item()  # type: ignore[attr-defined]


def _add_methods() -> None:
    methods: dict[str, Any] = {name: _method(_real_method(name), r) for name, r in _METHODS.items()}
    binary = {name: arithmetic.operation(ufunc) for name, ufunc in _OPERATORS.items()}
    binary |= {"pow": arithmetic.power(operator.pow), "matmul": Rule(arithmetic.matmul, 2)}
    for name, rule in binary.items():
        real, in_place = _named(operator, f"__{name}__ __i{name}__")
        methods[f"__{name}__"] = _method(real, rule)
        methods[f"__r{name}__"] = _reflected(real, rule)
        methods[f"__i{name}__"] = indexing.in_place(in_place, methods[f"__{name}__"])
    for name in ("mul", "pow", "lshift"):
        for method, is_reflected in (f"__{name}__", False), (f"__r{name}__", True):
            methods[method] = growth.bounded_operator(name, methods[method], is_reflected)
    methods["repeat"] = growth.bounded(np.repeat, methods["repeat"])
    for name, ufunc in _UNREFLECTED.items():
        real = _invert if name == "invert" else getattr(operator, name)
        methods[f"__{name}__"] = _method(real, arithmetic.operation(ufunc))
    for name in _FACTS:
        methods[name] = property(operator.attrgetter(f"first.{name}"))
    methods |= {
        "T": property(_method(operator.attrgetter("T"), Rule(shapes.transpose))),
        "tolist": _tolist,
        "__getitem__": _method(operator.getitem, Rule(indexing.getitem, 2)),
        "__setitem__": indexing.setitem,
        "__contains__": lambda value, item: bool(call(operator.contains, None, value, item)),
    }
    for name, run in methods.items():
        setattr(StandIn, name, run)


def _of_numbers(real: Callable[..., Any], rule: Rule | None = None) -> Callable[..., Any]:
    """For one of Python's functions of numbers. NumPy may warn if it is given an array."""

    def run(*arguments: Any) -> Any:
        if any(isinstance(one, StandIn) and np.ndim(one.first) for one in arguments):
            raise Unsupported("uses an array as a number")
        return call(real, rule, *arguments)

    return run


def _like(real: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that reads only the shape and dtype of its first argument."""
    return lambda model, *rest, **named: call(real, None, _same_in_all(model), *rest, **named)


def _same_in_all(model: Any) -> StandIn:
    return StandIn(first_of(model, []))


def _len(value: Any) -> Any:
    if isinstance(value, Unread):
        return value.length()
    is_text = isinstance(value, StandIn) and isinstance(value.first, (str, bytes))
    return call(len, None, value) if is_text else len(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance({} if isinstance(value, dict) else first_of(value, []), first_of(kinds, []))


def _sum(values: Any, start: Any = 0) -> Any:
    values = list(values)
    found: list[StandIn] = []
    first_of(values, found)
    if any(type(value.first) is float for value in found):  # Python compensates for rounding.
        return call(sum, None, values, start)
    return sum(values, start)


def _choose(real: Callable[..., Any], beats: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`. Between two numbers of one type, the block need not be split."""

    def run(*values: Any, **keywords: Any) -> Any:
        if len(values) != 2 or keywords or not varies(values):
            return real(*values, **keywords)
        one, other = firsts = first_of(values, [])
        if type(one) is not type(other) or type(one) not in (int, float, *NUMBERS):
            return real(*values)
        rows = [arithmetic.rows_of(value, PYTHON_DTYPES.get(type(one))) for value in values]
        return StandIn(real(firsts), np.where(beats(rows[1], rows[0]), rows[1], rows[0]))

    return run


def _fact(real: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of types and shapes, whose answer is the same in every row."""
    return lambda *arguments: real(*first_of(arguments, []))


_NATIVE = """enumerate zip reversed sorted map list tuple dict slice any all abs
    ValueError TypeError KeyError IndexError RuntimeError AssertionError NotImplementedError"""
_RUNS: dict[Any, Callable[..., Any]] = {
    **{real: _method(real, rule) for real, rule in RULES.items()},
    **{real: real for real in _named(builtins, _NATIVE)},
    **{real: _of_numbers(real) for real in _named(math, _MATH)},
    **{real: _of_numbers(real, Rule(arithmetic.python_number)) for real in (bool, int, float)},
    **{real: _like(real) for real in (np.zeros_like, np.ones_like, np.full_like)},
    **{
        real: _method(arithmetic.with_enough_values(real), RULES[real]) for real in (np.std, np.var)
    },
    **{real: _fact(real) for real in _named(np, "shape ndim size dtype iinfo finfo issubdtype")},
    **dict.fromkeys([str, bytes, np.ndarray, np.integer, np.floating], StandIn._refuse),
    np.empty: _method(np.zeros, None),
    np.empty_like: _like(np.zeros_like),
    isinstance: _isinstance,
    len: _len,
    range: growth.short_range,
    pow: lambda base, exponent: base**exponent,
    sum: _sum,
    min: _choose(min, np.less),
    max: _choose(max, np.greater),
}
_RUNS |= {real: growth.bounded(real, _RUNS[real]) for real in growth.SIZES}
_RUNS[np.pad] = growth.bounded_pad(_RUNS[np.pad])
# By identity, so that finding an object calls none of its methods.
LISTED = {id(real): Listed(real, run) for real, run in _RUNS.items()}
CONSTANT_TYPES: set[type] = set()  # Of frozen objects that listed functions take.

_add_methods()
