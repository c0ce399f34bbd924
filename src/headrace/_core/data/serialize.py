"""Blocks as bytes, without pickle: loading runs no code. Cache files depend on this format.

A payload is the length of a JSON description (8 bytes, little-endian), the description, and the
raw bytes of the arrays that it mentions, in order.
"""

import ast
import itertools
import json
import math
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from headrace._core.data import arrays, nest
from headrace._core.data.block import Block
from headrace._core.data.columns import Objects
from headrace._core.data.elements import Array, object_array
from headrace._core.data.extras import require

_WRITERS: dict[type, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {}
_READERS: dict[str, Callable[..., Any]] = {}


def register(
    tag: str,
    kind: type,
    parts: Callable[[Any], tuple[Any, ...]],
    rebuild: Callable[..., Any] | None = None,
) -> None:
    """Store a class as its `parts`: the arguments of `rebuild`, or else of its constructor."""
    _WRITERS[kind], _READERS[tag] = (tag, parts), rebuild or kind


def register_retired(tag: str, rebuild: Callable[..., Any]) -> None:
    """Read a tag that only earlier releases wrote."""
    _READERS[tag] = rebuild


register("tuple", tuple, lambda value: (list(value),))
register("dict", dict, lambda value: ([list(item) for item in value.items()],))
register("OrderedDict", OrderedDict, lambda value: ([list(item) for item in value.items()],))
register("Objects", Objects, lambda column: (column.items,))


def dump_block(block: Block) -> bytes:
    buffers: list[Any] = []
    description = json.dumps(_dump(block.structure.unflatten(block.columns), buffers)).encode()
    return b"".join([len(description).to_bytes(8, "little"), description, *buffers])


def load_block(payload: bytes, rows: int) -> Block:
    start = 8 + int.from_bytes(payload[:8], "little")
    columns, structure = nest.flatten(_Loader(payload, start).load(json.loads(payload[8:start])))
    return Block(structure, columns, rows)


def _dump(value: Any, buffers: list[Any]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is bytes:
        buffers.append(value)
        return ["bytes", len(value)]
    if kind is np.ndarray:
        return _dump_array(value, buffers)
    if isinstance(value, np.generic):
        return ["scalar", _dump_array(np.asarray(value), buffers)]
    if kind is list:
        return ["list", *(_dump(item, buffers) for item in value)]
    if kind in _WRITERS:
        tag, parts = _WRITERS[kind]
        return [tag, *(_dump(part, buffers) for part in parts(value))]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        name = [kind.__module__, kind.__qualname__, list(value._fields)]
        return ["namedtuple", *name, _dump(list(value), buffers)]
    if arrays.is_jax(value):
        return ["jax", _dump_array(np.asarray(value), buffers)]
    if arrays.is_torch(value) and kind.__name__ == "Tensor":  # A subclass would not come back.
        array = arrays.to_numpy(value, "a tensor for a cache file")
        return ["torch", _dump_array(array, buffers), value.requires_grad]
    raise TypeError(
        f"a cache file cannot hold a {kind.__name__}; turn it into arrays with map, or cache in "
        "memory"
    )


def _dump_array(array: Array, buffers: list[Any]) -> Any:
    if array.dtype == object:
        items = array.ravel().tolist()
        if set(map(type, items)) == {bytes}:
            buffers += items
            return ["byte strings", array.shape, list(map(len, items))]
        return ["objects", array.shape, [_dump(item, buffers) for item in items]]
    if array.dtype.hasobject:
        raise TypeError(f"a cache file cannot hold arrays of {array.dtype}; cache in memory")
    buffers.append(array.tobytes())
    # Dtypes from other packages, such as bfloat16, are known by name alone.
    is_foreign = array.dtype.isbuiltin == 2
    name = array.dtype.name if is_foreign else np.lib.format.dtype_to_descr(array.dtype)
    return ["array", array.shape, repr(name)]


@cache
def _dtype(text: str) -> np.dtype[Any]:
    name = ast.literal_eval(text)
    return arrays.named_dtype(name) if isinstance(name, str) else np.lib.format.descr_to_dtype(name)


@cache
def _lookalike(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


def named_tuple_class(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """The original class if it is already imported; otherwise one with the same fields."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    is_same = isinstance(found, type) and issubclass(found, tuple)
    if is_same and getattr(found, "_fields", None) == fields:
        return found
    return _lookalike(name.rpartition(".")[2], fields)


class _Loader:
    def __init__(self, payload: bytes, offset: int) -> None:
        self._payload, self._offset = payload, offset

    def _advance(self, size: int) -> int:
        start, self._offset = self._offset, self._offset + size
        return start

    def load(self, description: Any) -> Any:
        match description:
            case ["array", shape, name]:
                dtype, count = _dtype(name), math.prod(shape)
                start = self._advance(count * dtype.itemsize)
                return np.frombuffer(self._payload, dtype, count, start).reshape(shape).copy()
            case ["scalar", array]:
                return self.load(array)[()]
            case ["torch", array, requires_grad]:
                return arrays.torch_from_numpy(self.load(array)).requires_grad_(requires_grad)
            case ["jax", array]:
                return require("jax.numpy", "jax").asarray(self.load(array))
            case ["bytes", size]:
                return self._payload[self._advance(size) : self._offset]
            case ["byte strings", shape, sizes]:
                edges = itertools.accumulate(sizes, initial=self._advance(sum(sizes)))
                items = [self._payload[start:stop] for start, stop in itertools.pairwise(edges)]
                return object_array(items).reshape(shape)
            case ["objects", shape, items]:
                loaded = [item if type(item) is str else self.load(item) for item in items]
                return object_array(loaded).reshape(shape)
            case ["list", *items]:
                return list(map(self.load, items))
            case ["namedtuple", module, name, fields, items]:
                return named_tuple_class(module, name, tuple(fields))._make(self.load(items))
            case [tag, *arguments]:
                return _READERS[tag](*map(self.load, arguments))
        return description
