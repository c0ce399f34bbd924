"""tf.train.Example and TFRecord files, without TensorFlow or protobuf."""

from headrace.io.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)
from headrace.io.files import TFRecordWriter, read_file
from headrace.io.parsing import parse_example, parse_single_example
from headrace.io.serializing import serialize_example

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "TFRecordWriter",
    "VarLenFeature",
    "parse_example",
    "parse_single_example",
    "read_file",
    "serialize_example",
]
