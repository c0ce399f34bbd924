"""Specs, and ragged and sparse arrays."""

import numpy as np

import headrace as hr
from support.sample_calls import sample


def samples():
    return {
        "DatasetSpec": sample(element_spec=hr.TensorSpec([])),
        "TensorSpec": sample(shape=[2]),
        "RaggedSpec": sample(shape=[None, None]),
        "SparseSpec": sample(shape=[2]),
        "Ragged": sample(values=np.arange(3), offsets=[0, 1, 3]),
        "Ragged.from_rows": sample(rows=[[1], [2, 3]]),
        "Ragged.__getitem__": sample(rows=0),
        "Sparse": sample(indices=[[0]], values=[1], dense_shape=[2]),
    }
