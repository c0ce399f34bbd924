"""`tf.keras`: the preprocessing layers and folder loaders. For models, `import keras`."""

from types import SimpleNamespace

from headrace.tensorflow.keras import layers, utils
from headrace.tensorflow.keras.layers import Layer, Sequential
from headrace.tensorflow.scope import out_of_scope

__all__ = ["Layer", "Sequential", "layers", "models", "preprocessing", "utils"]

models = SimpleNamespace(Sequential=Sequential)
preprocessing = SimpleNamespace(
    image_dataset_from_directory=utils.image_dataset_from_directory,
    text_dataset_from_directory=utils.text_dataset_from_directory,
    timeseries_dataset_from_array=utils.timeseries_dataset_from_array,
    sequence=SimpleNamespace(pad_sequences=utils.pad_sequences),
)
__getattr__ = out_of_scope(__name__)
