"""Copying the objects that hold an element's data, such as dataclasses, with nothing converted."""

import array
import copy
import dataclasses
import enum
import functools
import types
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from headrace._core.data.arrays import copy_tensor, is_pandas, is_tensor

_MOST_LEVELS = 64
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_DICTS = (dict, OrderedDict, defaultdict)
_BUFFERS = (np.ndarray, bytearray, array.array)


def copy_holder(value: Any, composite: type) -> Any:
    """A copy that shares no array or container with `value`, or `value` if it is no holder of data.

    Records and containers are holders, and so is any plain object with an array in an attribute.
    Other objects, such as a tokenizer, an open file or a table that was made read-only, are shared.
    `composite` is the base class of the leaves that copy themselves.
    """
    return _Copier(composite).copied(value, 0)


class _Copier:
    def __init__(self, composite: Any) -> None:
        self._composite = composite
        self._copies: dict[int, Any] = {}  # By the original's id, since holders may form a ring.

    def copied(self, value: Any, depth: int) -> Any:
        if (kind := type(value)) in _PLAIN:
            return value
        if depth > _MOST_LEVELS:
            raise ValueError(f"an element is nested more than {_MOST_LEVELS} levels deep")
        if kind in (list, tuple):
            return kind(self.copied(item, depth + 1) for item in value)
        if kind is deque:
            return deque(self.copied(list(value), depth), value.maxlen)
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return value._make(self.copied(tuple(value), depth))
        if kind in _DICTS:
            fresh = value.copy()
            fresh.update((key, self.copied(item, depth + 1)) for key, item in value.items())
            return fresh
        if kind in (set, array.array):
            return copy.copy(value)
        if kind is memoryview:
            return memoryview(np.array(value).data)
        if kind is np.ndarray and value.flags.owndata and not value.flags.writeable:
            return value
        if isinstance(value, np.ndarray | bytearray | self._composite) or is_pandas(
            value, "Series", "DataFrame"
        ):
            return value.copy()
        return copy_tensor(value) if is_tensor(value) else self._with_attributes(value, depth)

    def _with_attributes(self, value: Any, depth: int) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        kind: Any = type(value)
        if not _may_be_copied(kind):
            return value
        attributes = _attributes(value)
        if not (_is_record(kind) or any(self._has_buffer(item) for item in attributes.values())):
            return value
        fresh = self._copies[id(value)] = copy.copy(value)
        if fresh is not value:
            for name, item in attributes.items():
                object.__setattr__(fresh, name, self.copied(item, depth + 1))  # It may be frozen.
        return fresh

    def _has_buffer(self, item: Any) -> bool:
        """A container is judged by its first item, as a vocabulary would take long to search."""
        if isinstance(item, list | tuple | deque | dict):
            item = next(iter(item.values() if isinstance(item, dict) else item), None)
        if isinstance(item, np.memmap):  # It stands for a file.
            return False
        kind: Any = type(item)
        is_array = isinstance(item, (*_BUFFERS, self._composite)) or is_tensor(item)
        return is_array or _is_record(kind)


def _is_record(kind: type) -> bool:
    is_declared = hasattr(kind, "__attrs_attrs__") or hasattr(kind, "__pydantic_fields__")
    return is_declared or dataclasses.is_dataclass(kind) or issubclass(kind, types.SimpleNamespace)


@functools.lru_cache(maxsize=256)
def _may_be_copied(kind: type) -> bool:
    """Not what is code, has one instance, or owns a resource that its copy would free too."""
    if issubclass(kind, type | enum.Enum | types.ModuleType | BaseException):
        return False
    return _is_record(kind) or not any(
        name in vars(base)
        for base in kind.__mro__
        for name in ("__call__", "__del__", "__exit__", "__next__")
    )


def _attributes(value: Any) -> dict[str, Any]:
    try:
        state = object.__getstate__(value)
    except TypeError:  # A compiled class, whose data is not in attributes.
        return {}
    parts = state if isinstance(state, tuple) else (state,)  # Its dict, and its slots.
    return {name: item for part in parts if part for name, item in part.items()}
