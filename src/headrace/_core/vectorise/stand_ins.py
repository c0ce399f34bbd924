"""Stand-ins: one value of a row function, for all the rows of a block at once.

Each operation is first done by NumPy itself on the first row. That gives the type, dtype, shape and
strides of its result, which depend on no value, and refuses bad arguments. A rule then computes the
values of all rows. Where no rule is exact, that one operation is repeated for each row.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import numpy as np

from headrace._core.data.elements import Array, object_array
from headrace._core.data.ragged import RaggedRows

LARGEST_ROW = 32 << 10  # Bytes. Beyond this, Python's share of the time is too small to save.
_MOST_OPERATIONS = 5000

_SIZED = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
NUMBERS = frozenset(np.dtype(code).type for code in ["?", "f2", "f4", "f8", *_SIZED])
PYTHON_DTYPES: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}
SCALARS = NUMBERS | {*PYTHON_DTYPES, str, bytes}
IMMUTABLE = SCALARS | {type(None), type(...), range}
_KEYWORDS = frozenset(
    "a_max a_min axes axis axis1 axis2 base constant_values copy ddof decimals destination dtype "  # noqa: SIM905
    "endpoint fill_value indexing indices_or_sections k keepdims kind left max min minlength mode "
    "n nan neginf num ord pad_width posinf q repeats reps right shape shift side source "
    "window_shape".split()
)


class Unsupported(Exception):
    """The block takes the row path. The message completes "line 3 of f ..."."""


class Inexact(Exception):
    """A rule cannot promise the row's bits for these arguments."""


class Split(Exception):
    """Rows go different ways. Those with equal `labels` go on together."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


class WritesArgument(Exception):
    """The call must start again on a copy, because the row path may yet need the original."""


class ReadsAgain(Exception):
    """The call must start again and overwrite nothing, since a value was no mere temporary."""


class Trace:
    """One call of a function on stand-ins."""

    def __init__(self, rows: int, may_overwrite: bool) -> None:
        self.rows, self.may_overwrite = rows, may_overwrite
        self.newest: StandIn | None = None  # The latest result, while nothing shares its memory.
        self.operations = 0
        self.array_operations = 0  # Those that a rule did, and that cost a row the most.
        self.widest = 1  # The bytes of a row's largest array.
        # Memory that a row shares between arrays while the block does not. Nothing may write it.
        self.locked: dict[int, Any] = {}


TRACE: ContextVar[Trace] = ContextVar("trace")


class Opaque:
    """Refuses what Python would otherwise answer for any object, and so answer wrongly."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Unsupported("turns a value into text, or passes it where no rule applies")

    __repr__ = __str__ = __format__ = __array__ = __float__ = __int__ = _refuse


class StandIn(Opaque):
    """`first` is the first row's value, and `data[i]` is row i's, with the same strides.

    `data` is None for an array that is the same in every row. `rules` adds the methods.
    """

    __slots__ = ("data", "first")

    def __init__(self, first: Any, data: Any = None) -> None:
        self.first, self.data = first, data

    def __bool__(self) -> bool:
        answer = bool(self.first)
        if self.data is not None:
            answers = self.data.reshape(-1).astype(bool, copy=False)
            if np.count_nonzero(answers) not in (0, len(answers)):
                raise Split(answers)
        return answer

    def __index__(self) -> int:
        if isinstance(self.first, np.bool_):
            raise Unsupported("uses a boolean as a number")
        return operator.index(self._agreed())

    def __hash__(self) -> int:
        return hash(self._agreed())

    def _agreed(self) -> Any:
        if self.data is not None:
            if self.data.ndim > 1 or self.data.dtype.kind == "f":
                raise Unsupported("needs a whole number or a text that many rows share")
            if (self.data != self.data[:1]).any():
                raise Split(self.data)
        return self.first

    def __len__(self) -> int:
        if self.data is not None and self.data.dtype == object:
            raise Unsupported("loops over a text")
        return len(self.first)

    def __iter__(self) -> Iterator[Any]:
        return (operator.getitem(self, index) for index in range(len(self)))  # type: ignore[call-overload]


class _Overwritten(StandIn):
    __slots__ = ()

    @property
    def data(self) -> NoReturn:
        raise ReadsAgain


class Unread(Opaque):
    """A value that only rides along. Lists may be measured or returned, and nothing else."""

    __slots__ = ("_lists", "_reason")

    def __init__(self, reason: str, lists: RaggedRows | None = None) -> None:
        self._reason, self._lists = reason, lists

    def refuse(self, *_: object) -> NoReturn:
        raise Unsupported(f"uses {self._reason}")

    def lists(self) -> RaggedRows:
        return self.refuse() if self._lists is None else self._lists

    def length(self) -> StandIn:
        lengths = self.lists().lengths
        return StandIn(int(lengths[0]), lengths)

    @property
    def size(self) -> StandIn:
        return self.length() if self.lists().values.ndim == 1 else self.refuse()

    __bool__ = __hash__ = __len__ = __iter__ = __getitem__ = __getattr__ = __contains__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = refuse


class Constant(Opaque):
    """An object that cannot change, and that only rules look into."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Listed(Opaque):
    """A function or type that has a rule. Unlike the real one, it leads to no other object."""

    def __init__(self, real: Any, run: Callable[..., Any]) -> None:
        self.real, self.run = real, run
        if real in SCALARS:
            self.dtype = np.dtype(real)  # For `x.dtype == np.float32`.

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.run(*arguments, **keywords)


class Rule(NamedTuple):
    """`compute(first, *arguments)` gives all rows of the result whose first row is `first`.

    Only its leading `operands` arguments may differ between rows. It gets the others unwrapped.
    """

    compute: Callable[..., Any]
    operands: int = 1
    takes_out: bool = False  # It can write the result over its first operand.


def first_of(value: Any, found: list[StandIn]) -> Any:
    """`value` as the first row has it. The stand-ins in it are added to `found`."""
    if isinstance(value, StandIn):
        found.append(value)
        return value.first
    kind = type(value)
    if kind in IMMUTABLE or isinstance(value, np.dtype):
        return value
    if isinstance(value, (tuple, list)):
        items = [first_of(item, found) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if kind is slice:
        parts = value.start, value.stop, value.step
        return slice(*[None if part is None else operator.index(part) for part in parts])
    if kind is Listed:
        return value.real
    if kind is Unread:
        value.refuse()
    raise Unsupported(f"passes on a {kind.__name__}")


def varies(value: Any) -> bool:
    if isinstance(value, StandIn):
        return value.data is not None
    return isinstance(value, (tuple, list)) and any(map(varies, value))


def call(real: Callable[..., Any], rule: Rule | None, /, *arguments: Any, **keywords: Any) -> Any:
    """What `real` returns in each row."""
    trace = TRACE.get()
    trace.operations += 1
    newest = trace.newest if arguments and arguments[0] is trace.newest else None
    trace.newest = None
    if trace.operations > _MOST_OPERATIONS:
        raise Unsupported(f"is reached after more than {_MOST_OPERATIONS:,} operations")
    found: list[StandIn] = []
    firsts = [first_of(argument, found) for argument in arguments]
    if keywords:
        if odd := keywords.keys() - _KEYWORDS:
            raise Unsupported(f"passes the argument {odd.pop()}")
        if varies(list(keywords.values())):
            raise Unsupported("passes a value of the row by keyword")
        keywords = {name: first_of(value, found) for name, value in keywords.items()}
    first = real(*firsts, **keywords)
    for value in found:
        if value.data is not None:
            break
    else:
        return _constant(first, found, trace)
    is_several = isinstance(first, (tuple, list))
    for part in first if is_several else (first,):
        measure(part, trace)
    if rule and not varies(arguments[rule.operands :]):
        try:
            operands, others = arguments[: rule.operands], firsts[rule.operands :]
            if rule.takes_out and newest is not None and _has_room(firsts[0], first):
                data = rule.compute(first, *operands, *others, **keywords, out=newest.data)
                newest.__class__ = _Overwritten
                trace.array_operations += 1
                return _settled(first, data, [], trace)
            data = rule.compute(first, *operands, *others, **keywords)
        except (Inexact, TypeError):  # The latter for arguments that the rule does not take.
            pass
        else:
            trace.array_operations += type(first) is np.ndarray or type(firsts[0]) not in SCALARS
            if is_several:
                pairs = zip(first, data, strict=True)
                return type(first)(_settled(*pair, found, trace) for pair in pairs)
            return _settled(first, data, found, trace)
    if is_several or (type(first) is np.ndarray and any(first is v.first for v in found)):
        raise Unsupported("calls a function in a way that has no rule")
    function = functools.partial(real, **keywords) if keywords else real
    results: Iterable[Any] = map(function, *map(each_row, arguments))
    if type(first) is np.ndarray:
        results = map(functools.partial(_shaped_like, first), results)
    return _settled(first, column_of(list(results)), found, trace)


def _has_room(operand: Any, result: Any) -> bool:
    """Whether a result can replace an operand, as NumPy's does with a temporary."""
    if type(operand) is not np.ndarray or type(result) is not np.ndarray:
        return False
    is_alike = operand.shape == result.shape and operand.strides == result.strides
    return is_alike and operand.dtype == result.dtype


def _shaped_like(first: Array, result: Array) -> Array:
    if result.shape != first.shape or result.dtype != first.dtype:
        raise Unsupported("makes arrays whose shapes differ from row to row")
    return result


def each_row(value: Any) -> Iterable[Any]:
    """`value` as each row has it, or endlessly if it is the same in all."""
    if not varies(value):
        return itertools.repeat(first_of(value, []))
    if not isinstance(value, StandIn):
        rows = zip(*map(each_row, value), strict=False)
        return rows if isinstance(value, tuple) else map(list, rows)
    if type(value.first) is np.ndarray and not value.first.ndim:
        return (value.data[row, ...] for row in range(len(value.data)))
    rows_of: Iterable[Any] = value.data.tolist() if is_python(value.first) else value.data
    return rows_of


def is_python(value: Any) -> bool:
    return not isinstance(value, (np.ndarray, np.generic))


def column_of(results: Sequence[Any], kinds: set[type] | None = None) -> Array:
    kind = type(results[0])
    if len(kinds or set(map(type, results))) > 1:
        raise Split(np.array([id(type(result)) for result in results]))
    if kind in (str, bytes):
        return object_array(results)
    if kind in PYTHON_DTYPES:
        return np.fromiter(results, PYTHON_DTYPES[kind], len(results))
    return np.array(results)


def is_numeric(array: Array) -> bool:
    dtype = array.dtype
    return dtype.type in NUMBERS and dtype.isnative and dtype.metadata is None


def _check(first: Any) -> None:
    """NumPy warns, in ways that cannot be trapped, about empty arrays and complex numbers."""
    if type(first) is np.ndarray:
        if not (first.size and is_numeric(first)):
            raise Unsupported(f"makes an array of {first.dtype if first.size else 'no values'}")
    elif type(first) not in SCALARS:
        raise Unsupported(f"makes a {type(first).__name__}")


def measure(first: Any, trace: Trace) -> None:
    """Refuse a row's value before memory is taken for a block of them."""
    _check(first)
    if type(first) is np.ndarray and first.nbytes > trace.widest:
        if first.nbytes > LARGEST_ROW:
            raise Unsupported(f"makes an array of over {LARGEST_ROW >> 10} KiB a row")
        trace.widest = first.nbytes


def root(array: Any) -> Any:
    """The owner of an array's memory."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array


def _constant(first: Any, found: list[StandIn], trace: Trace) -> Any:
    if isinstance(first, (tuple, list)):
        parts = [_constant(part, found, trace) for part in first]
        return tuple(parts) if isinstance(first, tuple) else parts
    _check(first)
    if type(first) is not np.ndarray:
        return first
    memory = root(first)
    for value in found:
        if value.first is first:
            return value
        if root(value.first) is memory:
            trace.locked[id(memory)] = memory
    return StandIn(first)


def _settled(first: Any, data: Array, found: list[StandIn], trace: Trace) -> StandIn:
    """The stand-in for a result, which shares memory and is laid out just as a row's is."""
    if is_python(first):
        return StandIn(first, data)
    if data.dtype != first.dtype or data.shape != (trace.rows, *first.shape):
        raise Unsupported("gives a block another dtype or shape than a row")
    memory, block_memory = root(first), root(data)
    row_shares = block_shares = False
    for value in found:
        if value.first is first and type(first) is np.ndarray:
            return value
        row_shares |= memory is not first and root(value.first) is memory
        block_shares |= root(value.data) is block_memory
    if not (row_shares and block_shares):
        if row_shares:
            trace.locked[id(memory)] = memory
        if block_shares or not _has_strides(data, first):
            data = laid_out(data, first, trace.rows)
    if not _has_strides(data, first):
        raise Unsupported("lays a block out differently from a row")
    result = StandIn(first, data)
    if trace.may_overwrite and data is block_memory and not (row_shares or block_shares):
        trace.newest = result
    return result


def _has_strides(data: Array, first: Array) -> bool:
    strides = data.strides[1:]
    if strides == first.strides:
        return True
    axes = zip(first.shape, first.strides, strides, strict=True)
    return all(size == 1 or ours == theirs for size, ours, theirs in axes)


def laid_out(data: Array, first: Array, rows: int) -> Array:
    """A copy of `data` whose rows have their axes in the order of `first`'s."""
    if first.flags.c_contiguous:
        copy = np.empty((rows, *first.shape), first.dtype)
    else:
        order = sorted(range(first.ndim), key=lambda axis: -first.strides[axis])
        copy = np.empty((rows, *[first.shape[axis] for axis in order]), first.dtype)
        copy = copy.transpose(0, *[order.index(axis) + 1 for axis in range(first.ndim)])
    copy[...] = data
    return copy


def prepare_write(target: StandIn, *given: Any) -> None:
    """Make `target` ready to be changed by an operation on `given`."""
    trace, first = TRACE.get(), target.first
    trace.newest = None
    if type(first) is not np.ndarray or not first.flags.writeable:
        raise Unsupported("changes something that it did not make")
    if id(root(first)) in trace.locked:
        raise Unsupported("changes an array that another one looks into")
    if target.data is None:
        if varies(given):
            measure(first, trace)
            target.data = laid_out(first, first, trace.rows)
            if not _has_strides(target.data, first):
                raise Unsupported("lays a block out differently from a row")
    elif not target.data.flags.writeable:
        raise WritesArgument
