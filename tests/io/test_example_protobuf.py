"""Our Examples against the protobuf library."""

import struct

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr

SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Int64s"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes" number: 1 type_name: ".Bytes" oneof_index: 0 }
  field { name: "float32" number: 2 type_name: ".Floats" oneof_index: 0 }
  field { name: "int64" number: 3 type_name: ".Int64s" oneof_index: 0 } }
message_type { name: "Features"
  nested_type { name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: ".Feature" } }
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Features.FeatureEntry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: ".Features" } }
"""
POOL = descriptor_pool.DescriptorPool()
POOL.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
Example = message_factory.GetMessageClass(POOL.FindMessageTypeByName("Example"))

FIELDS = {"bytes": 1, "float32": 2, "int64": 3}
LISTS = {
    "bytes": st.lists(st.binary(max_size=5) | st.just(b"long" * 40), max_size=4),
    "float32": st.lists(st.floats(width=32), max_size=4),
    "int64": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4),
}
# Keys that differ only in the middle or at one end test the parser's quick comparison.
ALIKE = [f"{'k' * left}{c}{'k' * right}" for left in (0, 1, 4, 8) for right in (0, 8) for c in "ab"]
KINDS = st.dictionaries(
    st.sampled_from(ALIKE) | st.text(max_size=3), st.sampled_from(list(FIELDS)), min_size=1
)
UNKNOWN = st.sampled_from(  # Field 9 in each wire type, groups included.
    [b"", b"", b"\x48\x80\1", b"\x49" + bytes(8), b"\x4a\2\x0a\0", b"\x4b\x08\1\x4c", b"\x4d1234"]
)
REPLACED = st.lists(st.sampled_from(list(FIELDS)), max_size=2)
PIECES = {k: st.lists(st.tuples(LISTS[k], st.booleans(), UNKNOWN), max_size=2) for k in LISTS}
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def encoded_list(kind, items, packed):
    if kind == "bytes":
        return b"".join(field(1, item) for item in items)
    tag, encode = (b"\x08", varint) if kind == "int64" else (b"\x0d", struct.Struct("<f").pack)
    if packed:
        return field(1, b"".join(map(encode, items)))
    return b"".join(tag + encode(item) for item in items)


def drawn_feature(draw, kind):
    """Lists in pieces, packed or not, perhaps after lists of other kinds that they replace."""
    feature = b""
    for each in [*draw(REPLACED), kind]:
        pieces = draw(PIECES[each])
        payload = b"".join(encoded_list(each, *piece) + extra for *piece, extra in pieces)
        feature += field(FIELDS[each], payload) + draw(UNKNOWN)
    return feature


def drawn_record(draw, kinds):
    record = b""
    for _ in range(draw(st.integers(0, 2))):
        entries = b""
        for key in draw(st.lists(st.sampled_from(list(kinds)), max_size=4)):
            parts = [field(1, key.encode()), field(2, drawn_feature(draw, kinds[key]))]
            entries += field(1, b"".join(draw(st.permutations(parts)))) + draw(UNKNOWN)
        record += draw(UNKNOWN) + field(1, entries)
    return record


def assert_parsed_as_by_protobuf(records, kinds):
    features = {key: hr.io.RaggedFeature(kind) for key, kind in kinds.items()}
    parsed = hr.io.parse_example(records, features)
    maps = [Example.FromString(record).features.feature for record in records]
    for key, kind in kinds.items():
        want = [list(getattr(found[key], kind).value) for found in maps]
        assert repr(parsed[key].to_list()) == repr(want)  # So that NaN and -0.0 count.


@quick
@given(st.data(), KINDS)
def test_any_encoding_is_read_as_protobuf_reads_it(data, kinds):
    records = [drawn_record(data.draw, kinds) for _ in range(2)]
    records += [Example.FromString(record).SerializeToString() for record in records]
    assert_parsed_as_by_protobuf(records, kinds)
    assert_parsed_as_by_protobuf(records, dict([kinds.popitem()]))


@quick
@given(st.data(), KINDS, st.booleans())
def test_protobuf_reads_what_we_write(data, kinds, as_arrays):
    lists = {key: data.draw(LISTS[kind]) for key, kind in kinds.items()}
    arrays = {k: np.array(lists[k], object if t == "bytes" else t) for k, t in kinds.items()}
    record = hr.io.serialize_example(arrays if as_arrays else lists)
    found = Example.FromString(record).features.feature
    assert set(found) == set(kinds)
    for key, kind in kinds.items():
        assert found[key].WhichOneof("kind") == (kind if as_arrays or lists[key] else None)
        assert repr(list(getattr(found[key], kind).value)) == repr(lists[key])
    assert_parsed_as_by_protobuf([record], kinds)


def test_a_cut_example_is_refused_as_protobuf_refuses_it():
    record = hr.io.serialize_example({"a": [1, 300], "b": b"text"})
    for size in range(1, len(record)):
        with pytest.raises(DecodeError):
            Example.FromString(record[:size])
        with pytest.raises(hr.DataError, match="record 1 is not a serialized"):
            hr.io.parse_example([record, record[:size]], {"a": hr.io.VarLenFeature("int64")})


def test_two_values_in_one_entry_are_refused_rather_than_one_lost():
    one, two = (field(2, field(3, encoded_list("int64", [n], True))) for n in (1, 2))
    record = field(1, field(1, field(1, b"a") + one + two))
    with pytest.raises(hr.DataError):
        hr.io.parse_single_example(record, {"a": hr.io.VarLenFeature("int64")})


def test_long_batches_whose_keys_change_now_and_then():
    rng = np.random.default_rng(0)
    kinds = {"a": "int64", "b": "float32", "eleven_long": "int64", "twelve_long_": "bytes"}
    makers = {"int64": lambda n: 3**n, "float32": np.float32, "bytes": lambda n: b"x" * 4 * n}
    for change in 0.01, 0.1, 1:
        keys, records = list(kinds), []
        for _ in range(300):
            if rng.random() < change:
                keys = rng.permutation(list(kinds))[: rng.integers(5)].tolist()
            row = {key: makers[kinds[key]](int(rng.integers(33))) for key in keys}
            records.append(hr.io.serialize_example(row))
        assert_parsed_as_by_protobuf(records, kinds)


def test_the_first_bad_record_is_the_one_named():
    good, wrong_b, wrong_a = (
        hr.io.serialize_example({"a": a, "b": b}) for a, b in [(1, 1), (1, 0.5), (0.5, 1)]
    )
    records = [good] * 40 + [wrong_b, wrong_a, good[:-1]] + [good] * 40
    features = dict.fromkeys("ab", hr.io.FixedLenFeature([], "int64"))
    with pytest.raises(hr.DataError, match="feature 'b' of record 40 holds float32"):
        hr.io.parse_example(records, features)
