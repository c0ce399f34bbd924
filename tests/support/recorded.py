"""Results of TensorFlow or of headrace as JSON values, which are equal if the results are."""

import numpy as np


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "dense_shape"):
        return {"sparse": plain([value.indices, value.values, value.dense_shape])}
    if hasattr(value, "row_lengths"):
        return {"ragged": plain([value.values, value.row_lengths()])}
    value = value.numpy() if hasattr(value, "numpy") else value
    array = np.asarray(value, object if isinstance(value, str | bytes) else None)
    if array.dtype == object:
        values = [(item.encode() if isinstance(item, str) else item).hex() for item in array.flat]
    else:
        values = array.tobytes().hex()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}
