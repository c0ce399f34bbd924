"""Examples, SequenceExamples, tensors and TFRecord files, without TensorFlow or protobuf."""

from headrace.io import by_block as _by_block  # noqa: F401  It lists its rules.
from headrace.io.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from headrace.io.files import TFRecordWriter, read_file
from headrace.io.parsing import parse_example, parse_single_example
from headrace.io.sequences import parse_sequence_example, parse_single_sequence_example
from headrace.io.serializing import serialize_example
from headrace.io.tensors import parse_tensor, serialize_tensor

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
    "parse_tensor",
    "read_file",
    "serialize_example",
    "serialize_tensor",
]
