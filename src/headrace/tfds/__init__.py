"""Reading the folders that TensorFlow Datasets prepares, without TensorFlow or TFDS."""

from headrace.tfds import decode
from headrace.tfds.loading import as_numpy, builder, builder_from_directory, load
from headrace.tfds.read_config import ReadConfig
from headrace.tfds.splits import even_splits

__all__ = [
    "ReadConfig",
    "as_numpy",
    "builder",
    "builder_from_directory",
    "decode",
    "even_splits",
    "load",
]
