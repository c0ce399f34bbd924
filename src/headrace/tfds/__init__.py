"""Reading the folders that TensorFlow Datasets prepares, without TensorFlow or TFDS."""

from headrace.tfds.loading import load

__all__ = ["load"]
