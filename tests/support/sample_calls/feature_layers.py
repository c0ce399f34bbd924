"""The text and number layers of hr.layers."""

import numpy as np

from headrace import layers
from support.sample_calls import sample, within

NUMBERS = np.ones((2, 2))
# The arguments of each layer, and an input.
LAYERS = {
    "CategoryEncoding": ({"num_tokens": 3, "output_mode": "count"}, NUMBERS),
    "Discretization": ({"bin_boundaries": [0.5], "num_bins": 2}, NUMBERS),
    "Hashing": ({"num_bins": 3}, ["a"]),
    "IntegerLookup": ({"vocabulary": [4, 5]}, NUMBERS),
    "Normalization": ({"mean": 1.0, "variance": 2.0}, NUMBERS),
    "StringLookup": ({"vocabulary": ["a", "b"]}, ["a"]),
    "TextVectorization": ({"vocabulary": ["a", "b"]}, ["a b"]),
}


def samples():
    calls = {}
    for name, (arguments, inputs) in LAYERS.items():
        layer = getattr(layers, name)(**arguments)
        calls[name] = sample(**arguments)
        calls[f"{name}.__call__"] = sample(inputs=inputs)
        calls[f"{name}.from_config"] = sample(config=layer.get_config())
        if hasattr(layer, "adapt"):
            calls[f"{name}.adapt"] = sample(data=inputs)
        if hasattr(layer, "set_vocabulary"):
            calls[f"{name}.set_vocabulary"] = sample(vocabulary=arguments["vocabulary"])
    return within("layers", calls)
