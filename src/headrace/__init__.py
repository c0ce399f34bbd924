"""Fast, exactly resumable input pipelines with tf.data's API, for PyTorch, JAX and Keras."""

from headrace.core.checks import AUTOTUNE
from headrace.core.errors import CheckpointError, DataError, MemoryBudgetError
from headrace.core.options import Options
from headrace.core.plan import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from headrace.core.ragged import Ragged, RaggedSpec
from headrace.core.sparse import Sparse, SparseSpec
from headrace.core.spec import TensorSpec
from headrace.dataset import Dataset
from headrace.input_fn import numpy_input_fn
from headrace.iterator import Iterator
from headrace.ops.window import DatasetSpec
from headrace.readers.csv import CsvDataset, make_csv_dataset
from headrace.readers.parquet import ParquetDataset

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "CheckpointError",
    "CsvDataset",
    "DataError",
    "Dataset",
    "DatasetSpec",
    "Iterator",
    "MemoryBudgetError",
    "Options",
    "ParquetDataset",
    "Ragged",
    "RaggedSpec",
    "Sparse",
    "SparseSpec",
    "TensorSpec",
    "make_csv_dataset",
    "numpy_input_fn",
]
