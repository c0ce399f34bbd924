"""hr.nn."""

import numpy as np

from support.sample_calls import sample, within


def samples():
    calls = {}
    for rank in (1, 2, 3):
        batch = np.ones((4,) * (rank + 2), np.float32)
        for function, layer in (("avg", "Average"), ("max", "Max")):
            calls[f"{function}_pool{rank}d"] = sample(
                input=batch, ksize=2, strides=2, padding="SAME"
            )
            calls[f"{layer}Pooling{rank}D.__call__"] = sample(inputs=batch)
    return within("nn", calls)
