"""`tf.train.Example` and its kin, as messages of the protobuf library."""

import functools
from typing import Any

from headrace._core.data.extras import require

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
def messages() -> dict[str, Any]:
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
    classes = {name: factory.GetMessageClass(described[name]) for name in _FIELDS}
    for kind in classes.values():
        kind.__module__ = __package__  # Where pickle finds it.
    return classes
