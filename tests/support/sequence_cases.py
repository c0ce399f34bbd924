"""Calls of the parsers of SequenceExamples and tensors, for `tf.io` or `hr.io`.

tests/io/record_sequences.py stores what TensorFlow gives. The records are built with the standard
library alone, so that neither side has a hand in them.
"""

import struct

import numpy as np


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def feature(values):
    if not values:
        return b""
    if isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(map(varint, values))))


def entries(values):
    return b"".join(field(1, field(1, k.encode()) + field(2, v)) for k, v in values.items())


def record(context, lists):
    steps = {key: b"".join(field(1, feature(step)) for step in lists[key]) for key in lists}
    return field(1, entries({k: feature(v) for k, v in context.items()})) + field(2, entries(steps))


RECORDS = [
    record(
        {"id": [7], "ids": [1, 2], "tags": [b"a", b"bc"]},
        {
            "xy": [[0.5, 1.0], [2.0, -3.0], [4.0, 5.0]],
            "token": [[n**5 - 9] for n in range(70)],
            "word": [[b"the"], [b""]],
            "uneven": [[1, 2, 3], [], [4]],
            "cuts": [[2, 1], [], [0, 1]],
            "rare": [[1.5]],
        },
    ),
    record({"id": [8]}, {"xy": [[6.0, 7.0]], "token": [[1]], "word": [[b"\xff\0"]]}),
    record(
        {"id": [-9], "tags": [b"d"]},
        {
            "xy": [[8.0, 9.0]] * 2,
            "token": [[2], [3]],
            "word": [[b"x"]] * 3,
            "uneven": [[5, 6], [7, 8], [9], []],
            "cuts": [[2], [1, 1], [1], []],
            "rare": [],
        },
    ),
]
INPUTS = {"batch": RECORDS, "none": [], "first": RECORDS[0], "second": RECORDS[1]}


def specs(io, string):
    """By name: the context features and the sequence features."""
    steps, ragged = io.FixedLenSequenceFeature, io.RaggedFeature
    context = {
        "id": io.FixedLenFeature([], "int64"),
        "absent": io.FixedLenFeature([2], "float32", [1.0, 2.0]),
        "tags": io.VarLenFeature(string),
        "rows": ragged("int64", "ids"),
    }
    dense = {"xy": steps([2], "float32"), "token": steps([], "int64"), "word": steps([1], string)}
    return {
        "context": (context, None),
        "both": (context, dense),
        "matrix": (None, {"xy": steps([1, 2], "float32")}),
        "allow_missing": (None, {key: steps([], "float32", True) for key in ("rare", "absent")}),
        "missing": (None, {"rare": steps([], "float32")}),
        "wrong shape": (None, {"xy": steps([3], "float32")}),
        "wrong dtype": (None, {"xy": steps([2], "int64")}),
        "uneven steps": (None, {"uneven": steps([3], "int64", True)}),
        "sparse": (None, {"uneven": io.VarLenFeature("int64"), "word": io.VarLenFeature(string)}),
        "ragged": (None, {"uneven": ragged("int64"), "word": ragged(string)}),
        "row_splits_dtype": (None, {"v": ragged("float32", "xy", row_splits_dtype="int64")}),
        "partition": (None, {"uneven": ragged("int64", partitions=[ragged.RowLengths("cuts")])}),
        "uniform": (None, {"xy": ragged("float32", partitions=[ragged.UniformRowLength(2)])}),
        "nothing": (None, None),
        "FixedLenFeature": (None, {"xy": io.FixedLenFeature([2], "float32")}),
    }


NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
ARRAYS = {
    **{name: np.arange(-2, 4).reshape(2, 3).astype(name) for name in NUMBERS.split()},
    **{name: np.array([1 + 2j, -3j], name) for name in ("complex64", "complex128")},
    "scalar": np.float64(0.1),
    "empty": np.zeros((2, 0, 300), np.int16),
    "transposed": np.arange(6).reshape(2, 3).T,
    "strings": np.array([[b"a\0", b""], [b"\xff", b"b" * 200]], object),
}
PYTHON_VALUES = [1, [1, 2], [2**40], 0.5, [[1.5], [2]], True, "é", [b"a", b"b"], []]


def tensor(dtype, shape, values):
    sizes = b"".join(field(2, b"\x08" + varint(size)) for size in shape)
    return bytes([8, dtype]) + field(2, sizes) + values


# As `make_tensor_proto` and other writers store them: values in a list, which may be short.
LISTED = {
    "floats": (tensor(1, [3], field(5, struct.pack("<2f", 1, 2))), "float32"),
    "unpacked": (tensor(2, [2], (b"\x31" + struct.pack("<d", 0.1)) * 2), "float64"),
    "integers": (tensor(6, [2, 2], field(7, varint(-3) + varint(4))), "int8"),
    "halves": (tensor(19, [], field(13, varint(0x3C00))), "float16"),
    "booleans": (tensor(10, [3], b"\x58\x00\x58\x01"), "bool"),
    "unsigned": (tensor(23, [1], field(17, varint(2**64 - 1))), "uint64"),
    "complex": (tensor(8, [2], field(9, struct.pack("<2f", 1, 2))), "complex64"),
    "zeros": (tensor(9, [2], b""), "int64"),
    "too many": (tensor(3, [1], field(7, b"\1\2")), "int32"),
    "strings": (tensor(7, [3], field(8, b"a") + field(8, b"b")), None),
    "no strings": (tensor(7, [2], b""), None),
    "wrong dtype": (tensor(1, [], b""), "int32"),
    "unknown size": (tensor(1, [-1], b""), "float32"),
    "short content": (tensor(1, [2], field(4, bytes(4))), "float32"),
    "empty": (b"", "float32"),
    "text": (b"some text", "float32"),
}


def cases(io, string, vector):
    """A function and its arguments, by name. `string` is the dtype, and `vector` makes a batch."""
    found = {}
    for name, features in specs(io, string).items():
        for kind, given in INPUTS.items():
            if features[0] and not given:  # TensorFlow refuses this context in an empty batch.
                continue
            arguments = (vector(given) if isinstance(given, list) else given, *features)
            found[f"{name}, {kind}"] = io.parse_sequence_example, arguments
        found[f"{name}, single"] = io.parse_single_sequence_example, (RECORDS[2], *features)

    def round_trip(array):
        stored = io.serialize_tensor(array)
        return stored, io.parse_tensor(stored, string if array.dtype == object else array.dtype)

    found |= {f"array {name}": (round_trip, [array]) for name, array in ARRAYS.items()}
    found |= {f"value {value!a}": (io.serialize_tensor, [value]) for value in PYTHON_VALUES}
    for name, (stored, dtype) in LISTED.items():
        found[f"listed {name}"] = io.parse_tensor, (stored, dtype or string)
    return found
