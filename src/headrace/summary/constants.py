"""Stripping large constants from graphs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.io.serializing import length_delimited
from headrace.summary import wire

# TensorBoard hides larger attributes itself, and marks their nodes in the same way.
MAX_ATTRIBUTE_BYTES = 1024
_MARK = b"_too_large_attrs"

# The ways down to attributes: for each message, what its fields hold, by their numbers.
HOLDERS = {
    "MetaGraphDef": {2: "GraphDef"},
    "RunMetadata": {3: "GraphDef", 4: "FunctionGraphs"},
    "FunctionGraphs": {1: "GraphDef", 2: "GraphDef", 3: "GraphDef"},
    "GraphDef": {1: "NodeDef", 2: "FunctionDefLibrary"},
    "FunctionDefLibrary": {1: "FunctionDef"},
    "FunctionDef": {3: "NodeDef", 5: "AttrEntry", 7: "ArgAttrEntry"},
    "ArgAttrEntry": {2: "ArgAttrs"},
    "ArgAttrs": {1: "AttrEntry"},
    "NodeDef": {5: "AttrEntry"},
    "NameAttrList": {2: "AttrEntry"},
}
_NODE_ATTR = 5
_LIST, _STRING, _TENSOR, _FUNCTION = 1, 2, 8, 10  # Of AttrValue.
_LISTED_VALUES = {2: "string", 3: "int64", 4: "float32", 5: "bool"}
_LISTED_FUNCTION = 9
_DTYPE, _SHAPE = 1, 2  # Of TensorProto. Any later field may hold values.
_DTYPES = (
    "invalid float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 "
    "qint32 bfloat16 qint16 quint16 uint16 complex128 float16 resource variant uint32 uint64"
)


class Constant(NamedTuple):
    name: str  # function/node, and :attribute unless that is `value`.
    type: str
    bytes: int


def strip_graph(graph_def: Any) -> None:
    """Remove the values of a `GraphDef`'s large constants, in place. Types and shapes stay."""
    slim = stripped("GraphDef", memoryview(graph_def.SerializeToString()), lambda constant: None)
    if slim is not None:
        graph_def.ParseFromString(slim)


def stripped(
    kind: str, message: memoryview, found: Callable[[Constant], object], owner: str = ""
) -> bytes | None:
    """An encoded message of `HOLDERS` without large constants, or None if it has none."""
    if kind == "NodeDef":
        owner += wire.text(message, 1)
    elif kind == "FunctionDef":
        owner += wire.text(message, 1, 1) + "/"
    emptied: list[bytes] = []

    def edit(number: int, content: memoryview) -> bytes | None:
        held = HOLDERS[kind].get(number)
        if held != "AttrEntry":
            return stripped(held, content, found, owner) if held else None
        entry = _stripped_attribute(content, found, owner)
        if entry is not None:
            emptied.append(bytes(wire.first(content, 1)))
        return entry

    slim = wire.edited(message, edit, MAX_ATTRIBUTE_BYTES)
    return _marked(memoryview(slim), emptied) if slim and kind == "NodeDef" else slim


def _stripped_attribute(
    entry: memoryview, found: Callable[[Constant], object], owner: str
) -> bytes | None:
    key = wire.text(entry, 1)
    if key == _MARK.decode():
        return None
    name = owner if key == "value" else f"{owner}:{key}"

    def tensor(content: memoryview) -> bytes | None:
        outline = _outline(content)
        if len(outline) == len(content):
            return None
        found(Constant(name, _describe(memoryview(outline)), len(content) - len(outline)))
        return outline

    def item(number: int, content: memoryview) -> bytes | None:
        if number == _LISTED_FUNCTION:
            return stripped("NameAttrList", content, found, name)
        return tensor(content) if number == _TENSOR else None

    def value(number: int, content: memoryview) -> bytes | None:
        if number == _TENSOR:
            return tensor(content)
        if number == _FUNCTION:
            return stripped("NameAttrList", content, found, name)
        if number not in (_STRING, _LIST) or not content:
            return None
        if number == _LIST and content[0] >> 3 not in _LISTED_VALUES:
            return wire.edited(content, item)
        described = "string" if number == _STRING else f"list of {_LISTED_VALUES[content[0] >> 3]}"
        found(Constant(name, described, len(content)))
        return b""

    return wire.edited(
        entry,
        lambda number, content: wire.edited(content, value) if number == 2 else None,
        MAX_ATTRIBUTE_BYTES,
    )


def _outline(tensor: memoryview) -> bytes:
    """A tensor's type and shape, which drops its values however they are encoded."""
    kept: dict[int, memoryview] = {}
    for number, _, start, end in wire.fields(tensor):
        if number in (_DTYPE, _SHAPE):
            kept[number] = tensor[start:end]
            if len(kept) == 2:  # Millions of strings may follow.
                break
    return b"".join(kept.values())


def _describe(outline: memoryview) -> str:
    def number(content: memoryview) -> int:
        return wire.varint(content)[0] if content else 0

    dtype, names = number(wire.first(outline, _DTYPE)), _DTYPES.split()
    shape = wire.fields(wire.first(outline, _SHAPE))
    sizes = [number(wire.first(dimension, 1)) for field, dimension, _, _ in shape if field == 2]
    return f"{names[dtype] if dtype < len(names) else f'dtype {dtype}'}{sizes}"


def _marked(node: memoryview, emptied: list[bytes]) -> bytes:
    """Name the emptied attributes, so that they are not taken for zeros or empty lists."""
    names, pieces = set(emptied), []
    for number, content, start, end in wire.fields(node):
        if number == _NODE_ATTR and wire.first(content, 1) == _MARK:
            names.update(bytes(name) for _, name, _, _ in wire.fields(wire.first(content, 2, 1)))
        else:
            pieces.append(node[start:end])
    listed = b"".join(length_delimited(_STRING, name) for name in sorted(names))
    entry = length_delimited(1, _MARK) + length_delimited(2, length_delimited(_LIST, listed))
    return b"".join([*pieces, length_delimited(_NODE_ATTR, entry)])
