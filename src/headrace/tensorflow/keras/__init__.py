"""`tf.keras`: the preprocessing layers and folder loaders. For models, `import keras`."""

from headrace.tensorflow.keras import applications, layers, pictures, sequence, utils
from headrace.tensorflow.keras.layers import Layer, Sequential
from headrace.tensorflow.scope import Namespace, out_of_scope

__all__ = [
    "Layer",
    "Sequential",
    "applications",
    "backend",
    "layers",
    "models",
    "preprocessing",
    "utils",
]

backend = Namespace(
    f"{__name__}.backend",
    epsilon=lambda: 1e-7,
    floatx=lambda: "float32",
    image_data_format=lambda: "channels_last",
)
models = Namespace(f"{__name__}.models", Sequential=Sequential)
preprocessing = Namespace(
    f"{__name__}.preprocessing",
    image_dataset_from_directory=utils.image_dataset_from_directory,
    text_dataset_from_directory=utils.text_dataset_from_directory,
    timeseries_dataset_from_array=utils.timeseries_dataset_from_array,
    image=pictures,
    sequence=sequence,
)
__getattr__ = out_of_scope(__name__)
