"""The tensor, its operators, and TensorFlow's rules for turning other values into one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._core.data import _native
from headrace._core.data.checks import brief
from headrace._core.data.elements import refuse_huge_range
from headrace.tensorflow.draws import row
from headrace.tensorflow.dtypes import DType, as_dtype
from headrace.tensorflow.errors import DTypeError, InvalidArgumentError, OpError
from headrace.tensorflow.shapes import TensorShape, known

Function = Callable[..., Any]
OBJECT, _INT32, _FLOAT32 = np.dtype(object), np.dtype(np.int32), np.dtype(np.float32)
_RANGES = {np.dtype(c): range(np.iinfo(c).min, np.iinfo(c).max + 1) for c in "bBhHiIlLqQ"}
_USUAL = {*map(np.dtype, ["?", "u1", "i4", "i8", "f4", "f8"])}
_new, _ARRAY = object.__new__, np.ndarray  # Looking them up would show in every operation.


class Value:
    """Holds what headrace would hold in its place. Nothing ever changes that."""

    __slots__ = ("_value",)
    __array_priority__ = 100  # So that `array + tensor` follows the tensor's rules.
    _value: Any

    @property
    def dtype(self) -> DType:
        return as_dtype(self._value.dtype)

    @property
    def shape(self) -> TensorShape:
        return known(self._value.shape)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Shapes are always known here, so this only checks."""
        self.shape.assert_is_compatible_with(shape)


class Tensor(Value, _native.Exporter):
    """An array or a NumPy scalar. Text is an object array of `bytes`, even with no axes."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def ndim(self) -> int:
        return self._value.ndim  # type: ignore[no-any-return]

    def numpy(self) -> Any:
        return self._value.copy() if self._value.ndim else self._value[()]

    def ref(self) -> Reference:
        return Reference(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._value, dtype)

    def _memory(self) -> memoryview:
        """For `memoryview(tensor)`, by which programs hand a batch to JAX without a copy."""
        if self._value.dtype == OBJECT:
            raise BufferError("a tensor of text has no buffer; use its numpy()")
        return np.asarray(self._value).data.toreadonly()

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) is tuple or type(key) is list:
            key = tuple([part if type(part) in _PLAIN_INDICES else _index(part) for part in key])
        elif type(key) not in _PLAIN_INDICES:
            key = mask if (mask := array(key)).dtype == bool and mask.ndim else _index(key)
        try:
            found = self._value[key]
        except (IndexError, ValueError) as error:
            raise InvalidArgumentError(f"cannot slice the shape {self.shape}: {error}") from None
        tensor = _new(Tensor)
        tensor._value = np.array(found, OBJECT) if type(found) is bytes else found
        return tensor

    def __len__(self) -> int:
        if not self._value.ndim:
            raise TypeError("a scalar tensor has no length")
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._value)

    def __index__(self) -> int:
        return operator.index(self._value)

    def __int__(self) -> int:
        return int(self._value.item())

    def __float__(self) -> float:
        return float(self._value.item())

    def __complex__(self) -> complex:
        return complex(self._value.item())

    def __format__(self, spec: str) -> str:
        return format(self._value[()], spec)

    def __str__(self) -> str:
        start = "\n" if self.ndim > 1 else ""
        return f"tf.Tensor({start}{self._value[()]!s}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        shown = repr(self._value[()]) if self.ndim else str(self._value[()])
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={shown}>"


class Reference:
    """A key for a dict, by the tensor's identity."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def deref(self) -> Tensor:
        return self._tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._tensor is self._tensor

    def __hash__(self) -> int:
        return id(self._tensor)


_PLAIN_INDICES = {int, slice, type(None), type(...)}


def _index(key: Any) -> int:
    try:
        return operator.index(key)
    except TypeError:
        raise TypeError(
            f"an index must be an integer, a slice, ... or tf.newaxis, got {brief(key)}; to pick "
            "several rows, use tf.gather"
        ) from None


# Conversion


def array(value: Any, dtype: Any = None) -> Any:
    """What `tf.convert_to_tensor(value, dtype)` would hold. It may be shared: never change it."""
    if type(value) is Tensor:
        held = value._value
        if dtype is None or dtype is held.dtype:
            return held
        if held.dtype != (wanted := as_dtype(dtype)).stored:
            raise DTypeError(
                f"a tensor of {value.dtype.name} was given where one of {wanted.name} is needed; "
                "use tf.cast"
            )
        return held
    if dtype is None:
        return (
            value
            if type(value) is np.ndarray and value.dtype in _USUAL
            else _converted(value, None)
        )
    return _converted(value, as_dtype(dtype).stored)


def _converted(value: Any, dtype: np.dtype[Any] | None) -> Any:
    kind = type(value)
    if kind is int:
        if dtype is None:
            if -(2**31) <= value < 2**31:
                return np.int32(value)
        elif dtype.kind == "f" or value in _RANGES.get(dtype, ()):
            return dtype.type(value)
    elif kind is float:
        if dtype is None or dtype.kind == "f":
            return (_FLOAT32 if dtype is None else dtype).type(value)
    elif (kind is bytes or kind is str) and (dtype is None or dtype == OBJECT):
        return np.array(value if kind is bytes else value.encode(), OBJECT)
    elif kind is bool and dtype is None:
        return np.bool_(value)
    elif kind is list and dtype is None and set(map(type, value)) == {float}:
        return np.array(value, _FLOAT32)
    if kind is list or kind is tuple or kind is range or kind is TensorShape:
        return _from_sequence(value, dtype)
    if isinstance(value, Value):
        if isinstance(value, Tensor):
            return array(Tensor(value._value), dtype)
        raise DTypeError(
            f"a {kind.__name__} was given where a dense tensor is needed; use its to_tensor(), or "
            "tf.sparse.to_dense"
        )
    if hasattr(value, "__array__"):
        return _as(_from_numpy(value), dtype, value, from_python=False)
    return _from_sequence(value, dtype)


def _from_numpy(value: Any) -> Any:
    found = value if isinstance(value, np.generic) else np.asarray(value)
    if found.dtype.kind not in "OSUT":
        return found if found.dtype.isnative else found.astype(found.dtype.newbyteorder())
    return as_bytes(np.asarray(found, OBJECT))


def as_bytes(items: Any) -> Any:
    """An object array of text, with any `str` encoded."""
    flat = items.ravel().tolist()
    if set(map(type, flat)) <= {bytes}:
        return items
    for item in flat:
        if not isinstance(item, str | bytes):
            raise DTypeError(f"{brief(item)} cannot be in a tensor of text, nor beside text")
    encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in flat]
    return np.fromiter(encoded, OBJECT, len(flat)).reshape(items.shape)


def _scan(items: Any, kinds: set[type], depth: int = 0) -> Any:
    """The first tensor's array in nested lists, if any. It collects the types on the way."""
    found = set(map(type, items))
    kinds |= found
    if Tensor in found:
        return next(item._value for item in items if type(item) is Tensor)
    if not found.isdisjoint(_SEQUENCES) and depth < 64:
        for item in items:
            if type(item) in _SEQUENCES and (held := _scan(item, kinds, depth + 1)) is not None:
                return held
    return None


_SEQUENCES = {list, tuple, range, TensorShape}


def _cast(item: Any, dtype: DType) -> Any:
    """TensorFlow casts the tensors in a list, though it never casts one that stands alone."""
    if type(item) is Tensor:
        return Tensor(item._value.astype(dtype.stored))
    return [_cast(part, dtype) for part in item] if type(item) in _SEQUENCES else item


def _from_sequence(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """Also for a Python scalar."""
    kinds: set[type] = set()
    refuse_huge_range(value, "a tensor")
    if type(value) is TensorShape:
        value = value.as_list() or np.zeros(0, _INT32)
    held = _scan(value if isinstance(value, list | tuple) else [value], kinds)
    try:
        if held is not None:
            wanted = as_dtype(held.dtype if dtype is None else dtype)
            is_cast = wanted.stored != held.dtype and OBJECT not in (wanted.stored, held.dtype)
            parts = [array(_cast(item, wanted) if is_cast else item, wanted) for item in value]
            return np.stack(parts) if held.dtype == OBJECT else np.array(parts, wanted.stored)
        is_text = any(issubclass(kind, str | bytes) for kind in kinds)
        found = np.array(value, OBJECT if is_text else None)
        if is_text and any(type(item) in _SEQUENCES for item in found.flat):
            raise ValueError
    except OpError:
        raise
    except ValueError:
        raise InvalidArgumentError(
            f"{brief(value)} has rows of different lengths; pad them, or use tf.ragged.constant"
        ) from None
    if found.dtype.kind in "OSUT":
        if not is_text and not any(hasattr(kind, "__array__") for kind in kinds):
            raise DTypeError(f"{brief(value)} cannot become a tensor")
        return _as(_from_numpy(found), dtype, value, from_python=True)
    from_python = not any(hasattr(kind, "__array__") for kind in kinds)
    if dtype is None:
        if found.dtype.kind == "f" and from_python:
            return found.astype(_FLOAT32)
        if found.dtype.kind in "iu":  # Even NumPy's integers lose their dtype in a list.
            narrow = found.astype(_INT32)
            return narrow if (narrow == found).all() else found
    if dtype is None and float in kinds and np.float64 not in kinds and np.ndarray not in kinds:
        dtype = _FLOAT32 if found.dtype.kind == "f" else None
    return _as(found, dtype, value, from_python)


_NOT_FROM_PYTHON = {"fi", "fu", "fb", "ib", "ub"}  # The kinds of dtype: given, and wanted.


def _as(found: Any, dtype: np.dtype[Any] | None, value: Any, from_python: bool) -> Any:
    if dtype is None or found.dtype == dtype:
        return found
    have, want = found.dtype.kind, dtype.kind
    loses = (from_python and have + want in _NOT_FROM_PYTHON) or (have == "c" and want != "c")
    if found.size and (loses or "O" in (have, want)):
        raise DTypeError(f"{brief(value)} cannot become a tensor of {as_dtype(dtype).name}")
    return found.astype(dtype)


def alike(*values: Any) -> list[Any]:
    """Arrays of one dtype: that of the first tensor, or else of the first value."""
    for value in values:
        if type(value) is Tensor:
            dtype = value._value.dtype
            break
    else:
        dtype = array(values[0]).dtype
    found = []
    for value in values:
        is_ready = type(value) is Tensor and value._value.dtype is dtype
        found.append(value._value if is_ready else array(value, dtype))
    return found


def integers(value: Any, casts: bool = True) -> list[int]:
    """An argument such as a shape, axes or sizes, as Python's integers. A scalar gives one.

    Most operations of TensorFlow's cast the tensors in a list, even if they are floats.
    """
    if type(value) is list or type(value) is tuple or type(value) is TensorShape:
        try:
            return list(map(operator.index, value))
        except TypeError:
            if not casts or Tensor not in map(type, value):
                raise
            return [operator.index(_cast(item, as_dtype(int))) for item in value]
    if type(value) is int:
        return [value]
    found = array(value)
    if found.size and found.dtype.kind not in "iu":
        raise DTypeError(f"expected integers, got {brief(value)}")
    return found.ravel().tolist()  # type: ignore[no-any-return]


# Between headrace's values and TensorFlow's


def _wrap_array(value: Any) -> Tensor:
    tensor = _new(Tensor)
    tensor._value = _from_numpy(value) if value.dtype.kind in "OSUT" else value
    return tensor


def _wrap_other(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _wrap_array(value)
    if isinstance(value, dict):
        return type(value)(zip(value, map(wrap, value.values()), strict=True))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(wrap, value))
    return value


# By exact type. The modules of other kinds of value add theirs.
WRAPPERS: dict[type, Function] = {
    np.ndarray: _wrap_array,
    tuple: lambda parts: tuple(map(wrap, parts)),
    list: lambda parts: list(map(wrap, parts)),
    dict: lambda parts: {key: wrap(part) for key, part in parts.items()},
    bytes: lambda text: Tensor(np.array(text, OBJECT)),
    **dict.fromkeys((str, int, float, bool), lambda value: Tensor(array(value))),
    **dict.fromkeys((np.bool_, np.uint8, np.int32, np.int64, np.float32, np.float64), Tensor),
}


def wrap(value: Any) -> Any:
    """Tensors in place of the arrays, scalars, text, `Ragged` and `Sparse` in a nest. No copies."""
    return WRAPPERS.get(type(value), _wrap_other)(value)


def unwrap(value: Any) -> Any:
    """The inverse of `wrap`: a scalar of text becomes `bytes`. Other values stay as they are."""
    kind = type(value)
    if kind is Tensor:
        held = value._value
        return held if held.ndim else held[()]
    if isinstance(value, Value):
        return unwrap(Tensor(value._value)) if isinstance(value, Tensor) else value._value
    if kind is tuple or kind is list:
        return kind(map(unwrap, value))
    if isinstance(value, dict):
        return {key: unwrap(part) for key, part in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return kind(*map(unwrap, value))
    return value


def op(function: Function) -> Function:
    """Makes a function of TensorFlow's from one that calls `array` and returns NumPy's values.

    It accepts `name`, wraps the result, and raises `InvalidArgumentError` for NumPy's complaints.
    """

    @functools.wraps(function)
    def call(*args: Any, name: Any = None, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except OpError:
            raise
        except (ValueError, IndexError, OverflowError) as error:
            raise InvalidArgumentError(f"{call.__name__}: {error}") from error
        if type(result) is not _ARRAY:
            return WRAPPERS.get(type(result), _wrap_other)(result)
        if args and type(args[0]) is _ARRAY and np.may_share_memory(args[0], result):
            result = result.copy()  # The caller may change the argument later.
        tensor = _new(Tensor)
        tensor._value = result if result.dtype.kind not in "SUT" else _from_numpy(result)
        return tensor

    return call


# Operators


@np.errstate(all="ignore")
def quietly(compute: Function, *arguments: Any) -> Any:
    """TensorFlow never warns of an overflow. A pipeline's functions run in this state already."""
    return compute(*arguments)


def _true_divide(x: Any, y: Any) -> Any:
    if x.dtype.kind in "iu":
        dtype = np.float32 if x.dtype.itemsize < 4 else np.float64
        x, y = x.astype(dtype), y.astype(dtype)
    return x / y


def _dividing(divide: Function) -> Function:
    def checked(x: Any, y: Any) -> Any:
        if y.dtype.kind in "iu":
            if not (y.all() if y.ndim else y):
                raise ValueError("integer division by zero")
            return divide(x, y)
        # NumPy's own 1 // 0.1 is 9.
        return np.floor(x / y) if divide is operator.floordiv else divide(x, y)

    return checked


# Beyond so many products OpenBLAS wakes its threads, which then spin between one row and the next.
_ONE_THREAD = 2**18


def _matmul(x: Any, y: Any) -> Any:
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError(f"matrices need two axes, got the shapes {x.shape} and {y.shape}")
    rows = _ONE_THREAD // (y.size or 1)
    if x.ndim > 2 or y.ndim > 2 or not 8 <= rows < len(x):
        return x @ y
    return np.concatenate([x[start : start + rows] @ y for start in range(0, len(x), rows)])


_SCALARS = {int, float}
NUMBERS, REALS = "iufcV", "iufV"  # Kinds of dtype. That of bfloat16 is V.


@functools.lru_cache(256, typed=True)
def _operand(number: float, dtype: np.dtype[Any]) -> Any:
    """Beside an array, NumPy takes this faster than a scalar. Not for zero: -0.0 equals it."""
    return np.asarray(_converted(number, dtype))


def binary(compute: Function, kinds: str, title: str) -> Function:
    """A function of two tensors with one dtype, which must be of one of NumPy's `kinds`."""

    def call(x: Any, y: Any, name: Any = None) -> Any:
        if type(x) is Tensor and type(y) is Tensor:
            a, b = x._value, y._value
            if a.dtype is not b.dtype and a.dtype != b.dtype:
                raise DTypeError(
                    f"{title} needs tensors of one dtype, got {x.dtype.name} and {y.dtype.name}; "
                    "use tf.cast"
                )
        elif type(x) is Tensor and type(y) in _SCALARS:
            a = x._value
            b = _operand(y, a.dtype) if a.ndim and y else _converted(y, a.dtype)
        elif type(y) is Tensor and type(x) in _SCALARS:
            b = y._value
            a = _operand(x, b.dtype) if b.ndim and x else _converted(x, b.dtype)
        elif hasattr(x, "_elementwise") or hasattr(y, "_elementwise"):
            return (x if hasattr(x, "_elementwise") else y)._elementwise(call, x, y)
        else:
            a, b = alike(x, y)
        if a.dtype.kind not in kinds:
            raise DTypeError(f"{title} does not take tensors of {as_dtype(a.dtype).name}")
        is_image = a.ndim > 2 and b.ndim and compute is not _matmul
        if is_image and b.shape[-1] == b.size == a.shape[-1] < 9 < a.shape[-2]:
            # A value for each channel. NumPy is slow along an axis as short as a pixel.
            b = np.tile(b, (a.shape[-2], 1))
        try:
            result = compute(a, b) if row.draws else quietly(compute, a, b)
        except ValueError as error:
            raise InvalidArgumentError(f"{title}: {error}") from None
        tensor = _new(Tensor)
        tensor._value = np.array(result, OBJECT) if type(result) is bytes else result
        return tensor

    call.__name__ = call.__qualname__ = title
    return call


def unary(compute: Function, kinds: str, title: str) -> Function:
    """A function of each value in a tensor, which may be ragged or sparse."""

    def call(x: Any, name: Any = None) -> Any:
        if type(x) is not Tensor and hasattr(x, "with_values"):
            return x.with_values(call(x.values))
        if (values := x._value if type(x) is Tensor else array(x)).dtype.kind not in kinds:
            raise DTypeError(f"{title} does not take tensors of {as_dtype(values.dtype).name}")
        tensor = _new(Tensor)
        tensor._value = compute(values) if row.draws else quietly(compute, values)
        return tensor

    call.__name__ = call.__qualname__ = title
    return call


# By the name of Python's method.
ARITHMETIC = {
    "add": binary(operator.add, NUMBERS + "O", "add"),
    "sub": binary(operator.sub, NUMBERS, "subtract"),
    "mul": binary(operator.mul, NUMBERS, "multiply"),
    "truediv": binary(_true_divide, NUMBERS, "truediv"),
    "floordiv": binary(_dividing(operator.floordiv), REALS, "floordiv"),
    "mod": binary(_dividing(operator.mod), REALS, "floormod"),
    "pow": binary(np.power, NUMBERS, "pow"),
    "matmul": binary(_matmul, NUMBERS, "matmul"),
    "and": binary(operator.and_, "biu", "&"),
    "or": binary(operator.or_, "biu", "|"),
    "xor": binary(operator.xor, "biu", "^"),
}
COMPARISONS = {
    "lt": binary(operator.lt, REALS, "less"),
    "le": binary(operator.le, REALS, "less_equal"),
    "gt": binary(operator.gt, REALS, "greater"),
    "ge": binary(operator.ge, REALS, "greater_equal"),
    "eq": binary(operator.eq, NUMBERS + "bO", "equal"),
    "ne": binary(operator.ne, NUMBERS + "bO", "not_equal"),
}
SIGNS = {
    "neg": unary(np.negative, "ifcV", "negative"),
    "abs": unary(np.abs, NUMBERS, "abs"),
    "invert": unary(np.invert, "biu", "~"),
}


def _reflected(function: Function) -> Function:
    return lambda self, other: function(other, self)


def _equality(function: Function, if_unlike: bool) -> Function:
    """Unlike `tf.equal`, `==` has an answer for None and for shapes that do not broadcast."""

    def compare(self: Any, other: Any) -> Any:
        if other is None:
            return if_unlike
        try:
            return function(self, other)
        except DTypeError:
            raise
        except InvalidArgumentError:
            return Tensor(np.bool_(if_unlike))

    return compare


def give_operators(kind: type) -> None:
    for method, function in (ARITHMETIC | COMPARISONS | SIGNS).items():
        if method in ("eq", "ne"):
            function = _equality(function, method == "ne")
        setattr(kind, f"__{method}__", function)
        if method in ARITHMETIC:
            setattr(kind, f"__r{method}__", _reflected(function))


give_operators(Tensor)
