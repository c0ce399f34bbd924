"""Fast, exactly resumable input pipelines with tf.data's API, for PyTorch, JAX and Keras."""

import importlib
from typing import TYPE_CHECKING

from headrace._core.data import byte_strings as _byte_strings  # noqa: F401  Cache files may hold these.
from headrace._core.data.checks import AUTOTUNE
from headrace._core.data.errors import CheckpointError, DataError, MemoryBudgetError, TransferError
from headrace._core.data.extras import require as _require
from headrace._core.data.ragged import Ragged, RaggedSpec
from headrace._core.data.sparse import Sparse, SparseSpec
from headrace._core.data.spec import TensorSpec
from headrace._core.ops.windowing.window import DatasetSpec
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from headrace._core.plan.options import Options
from headrace._core.plan.random import set_seed
from headrace.dataset import Dataset
from headrace.iterator import Iterator

if TYPE_CHECKING:
    from headrace import accelerate as accelerate
    from headrace import audio, feature_column, image, io, layers, nn, summary, tfds
    from headrace import distributed as distributed
    from headrace import huggingface as huggingface
    from headrace import keras as keras
    from headrace import lightning as lightning
    from headrace import orbax as orbax
    from headrace import tensorflow as tensorflow
    from headrace import testing as testing
    from headrace import torch as torch
    from headrace.folders.audio import audio_dataset_from_directory
    from headrace.folders.images import image_dataset_from_directory
    from headrace.folders.text import text_dataset_from_directory
    from headrace.folders.timeseries import timeseries_dataset_from_array
    from headrace.profiling import Origin, Profile, profile
    from headrace.readers.arrays import numpy_input_fn, one_host_numpy_dataset
    from headrace.readers.corpora import (
        ArrayRecordDataset,
        JsonLinesDataset,
        TokenDataset,
        WebDataset,
    )
    from headrace.readers.csv import CsvDataset, make_csv_dataset
    from headrace.readers.parquet import ParquetDataset
    from headrace.readers.records import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset

__version__ = "0.2.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "ArrayRecordDataset",
    "CheckpointError",
    "CsvDataset",
    "DataError",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "JsonLinesDataset",
    "MemoryBudgetError",
    "Options",
    "Origin",
    "ParquetDataset",
    "Profile",
    "Ragged",
    "RaggedSpec",
    "Sparse",
    "SparseSpec",
    "TFRecordDataset",
    "TensorSpec",
    "TextLineDataset",
    "TokenDataset",
    "TransferError",
    "WebDataset",
    "audio",
    "audio_dataset_from_directory",
    "feature_column",
    "image",
    "image_dataset_from_directory",
    "io",
    "layers",
    "make_csv_dataset",
    "nn",
    "numpy_input_fn",
    "one_host_numpy_dataset",
    "profile",
    "set_seed",
    "summary",
    "text_dataset_from_directory",
    "tfds",
    "timeseries_dataset_from_array",
]

_LAZY_MODULES = {
    "accelerate",
    "audio",
    "distributed",
    "feature_column",
    "huggingface",
    "image",
    "io",
    "keras",
    "layers",
    "lightning",
    "nn",
    "orbax",
    "summary",
    "tensorflow",
    "testing",
    "tfds",
    "torch",
}

_LAZY_NAMES = {
    "ArrayRecordDataset": "readers.corpora",
    "CsvDataset": "readers.csv",
    "FixedLengthRecordDataset": "readers.records",
    "JsonLinesDataset": "readers.corpora",
    "ParquetDataset": "readers.parquet",
    "Origin": "profiling",
    "Profile": "profiling",
    "TFRecordDataset": "readers.records",
    "TextLineDataset": "readers.records",
    "TokenDataset": "readers.corpora",
    "WebDataset": "readers.corpora",
    "audio_dataset_from_directory": "folders.audio",
    "image_dataset_from_directory": "folders.images",
    "make_csv_dataset": "readers.csv",
    "numpy_input_fn": "readers.arrays",
    "one_host_numpy_dataset": "readers.arrays",
    "profile": "profiling",
    "text_dataset_from_directory": "folders.text",
    "timeseries_dataset_from_array": "folders.timeseries",
}

if not TYPE_CHECKING:

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_NAMES})

    def __getattr__(name: str) -> object:
        """Readers and submodules are imported on first use, which keeps `import headrace` quick."""
        if name in _LAZY_NAMES:
            module = importlib.import_module(f"headrace.{_LAZY_NAMES[name]}")
            return globals().setdefault(name, getattr(module, name))
        if name == "experimental":
            raise AttributeError(
                "headrace has no `experimental`: what it has of tf.data.experimental is in "
                "headrace itself, such as hr.AUTOTUNE and hr.make_csv_dataset, or a method of "
                "Dataset, such as dataset.ignore_errors() and Dataset.sample_from_datasets"
            )
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        if name == "torch":
            _require("torch", "torch")
        return importlib.import_module(f"headrace.{name}")
