"""`tf.data`."""

from headrace._core.data.checks import AUTOTUNE
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from headrace.tensorflow.data import experimental
from headrace.tensorflow.data.dataset import Dataset
from headrace.tensorflow.data.iterator import Iterator, NumpyIterator
from headrace.tensorflow.data.options import Options
from headrace.tensorflow.data.options import Settings as ThreadingOptions
from headrace.tensorflow.data.readers import (
    FixedLengthRecordDataset,
    TextLineDataset,
    TFRecordDataset,
)
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.specs import DatasetSpec

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "NumpyIterator",
    "Options",
    "TFRecordDataset",
    "TextLineDataset",
    "ThreadingOptions",
    "experimental",
]
__getattr__ = out_of_scope(__name__)
