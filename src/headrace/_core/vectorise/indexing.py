"""Rules for subscripts: of arrays, and of the tables that a function finds outside itself."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.vectorise.arithmetic import aligned, require, rows_of
from headrace._core.vectorise.stand_ins import (
    IMMUTABLE,
    SCALARS,
    Inexact,
    Opaque,
    Split,
    StandIn,
    Unsupported,
    call,
    column_of,
    each_row,
    first_of,
    prepare_write,
    root,
    varies,
)


class _Subscript(NamedTuple):
    """A row's subscript for a block, and how to move the result's axes to where a row has them."""

    items: tuple[Any, ...]
    found_at: tuple[int, ...] = ()
    wanted_at: tuple[int, ...] = ()
    may_repeat: bool = False


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or type(item) is slice


def _subscript(index: Any, ndim: int, rows: int) -> _Subscript:
    """`rows` is 1 for an array that all rows share."""
    items = index if isinstance(index, tuple) else (index,)
    firsts = first_of(items, [])
    if not varies(items) and all(_is_basic(item) or type(item) is int for item in firsts):
        return _Subscript((slice(None), *firsts))
    picks = {at: np.asarray(item) for at, item in enumerate(firsts) if not _is_basic(item)}
    for at, pick in picks.items():
        if pick.dtype == bool:
            require(pick.ndim == 1 and not varies(items[at]))
            picks[at] = np.flatnonzero(pick)
    depth, start = max(pick.ndim for pick in picks.values()), min(picks)
    is_together = max(picks) - start < len(picks)
    may_repeat = any(pick.size > 1 for pick in picks.values())
    if is_together and not varies(items):
        return _Subscript((slice(None), *firsts), may_repeat=may_repeat)
    # With the hidden axis among the picks, NumPy puts the picked axes first.
    block_index = [np.arange(rows).reshape(-1, *[1] * depth)]
    for at, item in enumerate(items):
        block_index.append(
            aligned(rows_of(item), depth) if varies(item) else picks.get(at, firsts[at])
        )
    in_ellipsis = ndim - sum(item is not None and item is not ... for item in firsts)
    before = sum(in_ellipsis if item is ... else 1 for item in firsts[:start]) * is_together
    axes = tuple(range(1, depth + 1))
    return _Subscript(tuple(block_index), axes, tuple(before + axis for axis in axes), may_repeat)


def getitem(first: Any, value: StandIn, index: Any) -> Array:
    require(type(value.first) is np.ndarray)
    if value.data is None and isinstance(index, StandIn) and index.data.dtype.kind in "iu":
        require(np.can_cast(index.data.dtype, np.intp) and value.first.flags.c_contiguous)
        return value.first.take(index.data, axis=0)  # type: ignore[no-any-return]
    data = value.first[None] if value.data is None else value.data
    subscript = _subscript(index, data.ndim - 1, len(data))
    picked: Array = data[subscript.items]
    if subscript.found_at == subscript.wanted_at:
        return picked
    return np.moveaxis(picked, subscript.found_at, subscript.wanted_at)


def take(first: Any, value: Any, indices: Any, axis: Any = None) -> Array:
    require(isinstance(value, StandIn) and np.asarray(first_of(indices, [])).dtype.kind == "i")
    require(axis is not None or np.ndim(value.first) == 1)
    return getitem(first, value, (*[slice(None)] * ((axis or 0) % value.first.ndim), indices))


def setitem(target: StandIn, index: Any, value: Any) -> None:
    prepare_write(target, index, value)
    found: list[StandIn] = []
    first_index, first_value = first_of((index, value), found)
    ndim = np.ndim(target.first[first_index])
    if np.ndim(first_value) > ndim:  # NumPy may warn.
        raise Unsupported("assigns an array to fewer axes than it has")
    target.first[first_index] = first_value
    if target.data is None:
        return
    try:
        _assign(target, index, value, ndim, _overlap(target, found))
    except Inexact:
        for arguments in zip(*map(each_row, (target, index, value)), strict=False):
            operator.setitem(*arguments)


def _overlap(target: StandIn, others: list[StandIn]) -> bool:
    return any(root(other.first) is root(target.first) for other in others)


def _assign(target: StandIn, index: Any, value: Any, ndim: int, overlaps: bool) -> None:
    data = target.data
    if varies(value):
        values = rows_of(value, data.dtype)
    else:
        values = np.empty((1, *np.shape(first_of(value, []))), data.dtype)
        values[0, ...] = first_of(value, [])
    if isinstance(index, StandIn) and varies(index) and index.data.dtype == bool:
        require(values.ndim == 1 and index.data.ndim > 1 and not overlaps)
        mask = index.data.reshape(index.data.shape + (1,) * (data.ndim - index.data.ndim))
        np.copyto(data, aligned(values, data.ndim - 1), where=mask)
        return
    subscript = _subscript(index, data.ndim - 1, len(data))
    if overlaps:  # `x[0] += 1` ends by assigning a view to itself. Other overlaps go row by row.
        require(data[subscript.items].__array_interface__ == values.__array_interface__)
        return
    require(values[0].size == 1 or not subscript.may_repeat)  # Then the order of writing counts.
    values = np.moveaxis(aligned(values, ndim), subscript.wanted_at, subscript.found_at)
    data[subscript.items] = values


def in_place(real: Callable[..., Any], operate: Callable[..., Any]) -> Callable[..., Any]:
    """`+=` and the like, from the plain operator."""

    def method(target: StandIn, other: Any) -> Any:
        if type(target.first) is not np.ndarray:
            return NotImplemented
        if real is operator.ipow and not (type(other) is int and other == 2):
            raise Unsupported("raises an array to a power in place")
        prepare_write(target, other)
        result = operate(target, other)
        real(target.first, first_of(other, []))
        if target.data is not None:
            target.data[...] = result.data
        return target

    return method


def _look_up(find: Callable[..., Any], key: Any, *others: Any) -> Any:
    """`find(key, *others)` in each row."""
    # Python's integers find the same entries as NumPy's, and sooner.
    is_integer = isinstance(key, StandIn) and isinstance(key.first, np.integer)
    keys = key.data.tolist() if is_integer else each_row(key)
    found = list(map(find, keys, *map(itertools.repeat, others)))
    if (kinds := set(map(type, found))) <= SCALARS:
        return StandIn(found[0], column_of(found, kinds))
    labels = np.array(list(map(id, found)))
    if (labels != labels[0]).any():
        raise Split(labels)
    return found[0]


def _refuse_change(*_: object, **__: object) -> NoReturn:
    raise Unsupported("changes something that it did not make")


class _Table:
    """A read-only copy of a container, in which each row can look up its own key."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = __ior__ = _refuse_change
    append = extend = insert = pop = reverse = setdefault = sort = update = _refuse_change

    def __getitem__(self, key: Any) -> Any:
        find = super().__getitem__  # type: ignore[misc]
        return _look_up(find, key) if varies(key) else find(key)

    def __contains__(self, key: Any) -> bool:
        contains = super().__contains__  # type: ignore[misc]
        items: Iterable[Any] = self  # type: ignore[assignment]
        if not (isinstance(key, StandIn) and varies(key) and set(map(type, items)) <= IMMUTABLE):
            return bool(contains(key))
        if isinstance(key.first, np.integer) and set(map(type, items)) == {int}:
            known = list(items)
            if len(known) > 8:
                return bool(_look_up(contains, key))
            answers = functools.reduce(operator.or_, [key.data == item for item in known])
            return bool(StandIn(answers[0], answers))
        return bool(call(contains, None, key))


class TupleTable(_Table, tuple[Any, ...]):
    def __iadd__(self, other: Any) -> Any:  # type: ignore[override,misc]
        return self + other


class ListTable(_Table, list[Any]):
    pass


class SetTable(Opaque):
    """Only for `in`: a copy of a set may be in another order."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = DictTable(dict.fromkeys(items))

    def __contains__(self, key: Any) -> bool:
        return key in self._items

    __bool__ = __eq__ = Opaque._refuse


class DictTable(_Table, dict[Any, Any]):
    def get(self, key: Any, default: Any = None, /) -> Any:
        find = super().get
        if varies(key) and varies(default):
            return self[key] if key in self else default  # noqa: SIM401
        return _look_up(find, key, default) if varies(key) else find(key, default)


class LargeTable(Opaque):
    """A container of plain values that is too large to copy, and is read where it is."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def _find(self, find: Callable[[Any], Any], key: Any) -> Any:
        found = _look_up(find, key) if varies(key) else find(first_of(key, []))
        if type(found) not in IMMUTABLE and not isinstance(found, StandIn):
            raise Unsupported(f"finds a {type(found).__name__} in a large table")
        return found

    def __getitem__(self, key: Any) -> Any:
        return self._find(self._items.__getitem__, key)

    def __contains__(self, key: Any) -> bool:
        if isinstance(self._items, (tuple, list)):
            raise Unsupported("searches a long list")
        return bool(self._find(self._items.__contains__, key))

    def get(self, key: Any, default: Any = None, /) -> Any:
        if type(default) not in IMMUTABLE:
            raise Unsupported("gives a large table a default that is not a constant")
        return self._find(lambda one: self._items.get(one, default), key)

    def __len__(self) -> int:
        return len(self._items)

    __iter__ = __eq__ = __reversed__ = Opaque._refuse
