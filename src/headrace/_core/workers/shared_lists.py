"""Long lists of samples, which workers read from one packed copy.

A list of a million paths takes each process hundreds of megabytes, and seconds to build.
"""

import contextlib
import operator
import pickle
import threading
from collections import UserList
from collections.abc import Iterator
from functools import cached_property
from pathlib import PosixPath
from typing import Any, NamedTuple

import numpy as np

from headrace._core.data.elements import Array

_SHORTEST = 100_000
_MOST_LENT = 4096
_RECORDS = frozenset([str, bytes, tuple, list, dict, int, float, PosixPath])

_lending = threading.RLock()


def _is_fixed(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _fingerprint(item: Any) -> bytes:
    try:
        return pickle.dumps(item)
    except Exception:
        return b""


class SharedList(UserList[Any]):
    """It unpickles an item when that is read. Any other use makes it an ordinary list inside."""

    def __init__(self, items: Any = None, ends: Array | None = None) -> None:
        if ends is None:
            super().__init__(items)
        else:
            self._pickles, self._ends = items.data, ends.data
            # A function may change an item in place, and must then find it changed.
            self._lent: dict[int, tuple[Any, bytes]] = {}
            self._changed: dict[int, Any] = {}

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return list(self)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return list

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else len(self._ends) - 1

    def __getitem__(self, index: Any) -> Any:
        if "data" in vars(self):
            return self.data[index]
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = range(len(self))[index]
        with _lending:
            if number in self._changed:
                return self._changed[number]
            if number in self._lent:
                return self._lent[number][0]
            item = pickle.loads(self._pickles[self._ends[number] : self._ends[number + 1]])
            if not _is_fixed(item):
                if len(self._lent) >= _MOST_LENT:
                    self._take_back()
                self._lent[number] = item, _fingerprint(item)
            return item

    def _take_back(self) -> None:
        """Forget the oldest item, unless it has changed."""
        number = next(iter(self._lent))
        item, before = self._lent.pop(number)
        if not before or _fingerprint(item) != before:
            self._changed[number] = item

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data) if "data" in vars(self) else map(self.__getitem__, range(len(self)))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if "data" in vars(self) or self._changed:
            return list, (self.data,)
        return SharedList, (np.asarray(self._pickles), np.asarray(self._ends))


class _Packed(NamedTuple):
    items: tuple[Any, ...] | None  # As they were, if they cannot change.
    shared: SharedList | None


def _pack(items: list[Any]) -> _Packed:
    if not _RECORDS.issuperset(map(type, items)):
        return _Packed(None, None)
    try:
        pickles = list(map(pickle.dumps, items))
    except Exception:  # They hold something that only cloudpickle can send.
        return _Packed(None, None)
    ends, joined = np.cumsum([0, *map(len, pickles)]), b"".join(pickles)
    shared = None if b"__main__" in joined else SharedList(np.frombuffer(joined, np.uint8), ends)
    return _Packed(fixed if _is_fixed(fixed := tuple(items)) else None, shared)


class Packer:
    """It keeps what it packed for one run, and packs again only what may have changed."""

    def __init__(self) -> None:
        self._earlier: dict[int, _Packed] = {}
        self._now: dict[int, tuple[list[Any], _Packed]] = {}

    @contextlib.contextmanager
    def reusing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._earlier = {key: packed for key, (_, packed) in self._now.items() if packed.items}
            self._now = {}

    def packed(self, items: list[Any]) -> SharedList | None:
        if len(items) < _SHORTEST:
            return None
        if id(items) not in self._now:
            found = self._earlier.get(id(items))
            before = (found and found.items) or ()
            is_same = len(before) == len(items) and all(map(operator.is_, before, items))
            self._now[id(items)] = items, found if found and is_same else _pack(items)
        return self._now[id(items)][1].shared
