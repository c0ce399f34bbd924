"""`tf.train.Example`, its kin and `TensorProto`, as messages of the protobuf library."""

import functools
from typing import Any

import numpy as np

from headrace._core.data.extras import require
from headrace.io import tensors
from headrace.tensorflow.dtypes import as_dtype
from headrace.tensorflow.making import constant
from headrace.tensorflow.wrapping import unwrap

# For each message, its fields in the order of their numbers: a name, and a type or a message.
_FIELDS = {
    "BytesList": {"value": "repeated bytes"},
    "FloatList": {"value": "repeated float"},
    "Int64List": {"value": "repeated int64"},
    "Feature": {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"},
    "Features": {"feature": "map Feature"},
    "FeatureList": {"feature": "repeated Feature"},
    "FeatureLists": {"feature_list": "map FeatureList"},
    "Example": {"features": "Features"},
    "SequenceExample": {"context": "Features", "feature_lists": "FeatureLists"},
    "Dim": {"size": "int64", "name": "string"},
    "TensorShapeProto": {"unused": "bool", "dim": "repeated Dim", "unknown_rank": "bool"},
    "TensorProto": {
        "dtype": "int32",
        "tensor_shape": "TensorShapeProto",
        "version_number": "int32",
        "tensor_content": "bytes",
        "float_val": "repeated float",
        "double_val": "repeated double",
        "int_val": "repeated int32",
        "string_val": "repeated bytes",
    },
}
NAMES = frozenset(_FIELDS)


def _describe(message: Any, fields: dict[str, str], scope: str) -> None:
    for number, (name, text) in enumerate(fields.items(), 1):
        form, _, kind = text.rpartition(" ")
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if form else field.LABEL_OPTIONAL
        if form == "map":
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _describe(entry, {"key": "string", "value": kind}, scope)
            kind = f"{message.name}.{entry.name}"
        if kind.islower():
            field.type = getattr(field, f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = field.TYPE_MESSAGE, f".{scope}.{kind}"
        if message.name == "Feature":
            field.oneof_index = 0


@functools.cache
def classes() -> dict[str, Any]:
    descriptors, pools, factory = (
        require(f"google.protobuf.{name}", "tensorflow")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(
        name="example.proto", package="tensorflow", syntax="proto3"
    )
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        if name == "Feature":
            message.oneof_decl.add(name="kind")
        _describe(message, fields, file.package)
    pool = pools.DescriptorPool()  # Of our own, so that TensorFlow can be imported too.
    described = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    found = {name: factory.GetMessageClass(described[name]) for name in _FIELDS}
    for kind in found.values():
        kind.__module__ = f"{__package__}.train"  # Where pickle finds it.
    return found


def make_tensor_proto(values: Any, dtype: Any = None, shape: Any = None) -> Any:
    data = tensors.serialize_tensor(unwrap(constant(values, dtype, shape)))
    return classes()["TensorProto"].FromString(data)


def make_ndarray(tensor: Any) -> Any:
    dtype = as_dtype(tensor.dtype)
    return np.asarray(tensors.parse_tensor(tensor.SerializeToString(), dtype), dtype.stored)
