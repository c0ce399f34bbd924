import itertools

import numpy as np
import pytest

import headrace as hr


@pytest.mark.parametrize(
    "ragged",
    [
        hr.Ragged.from_rows([[1, 2, 3], [], [4]]),
        hr.Ragged.from_rows([[[1], [2, 3]], [], [[4, 5, 6]]]),
        hr.Ragged(np.arange(24).reshape(4, 3, 2), [0, 3, 3, 4]),
    ],
)
def test_a_shape_pads_or_cuts_each_axis(ragged):
    whole = ragged.to_dense(-1)
    roomy = np.pad(whole, (0, 5), constant_values=-1)
    for shape in itertools.product([None, 0, 2, 5], repeat=whole.ndim):
        sizes = [
            own if size is None else size for size, own in zip(shape, whole.shape, strict=True)
        ]
        expected, found = roomy[tuple(map(slice, sizes))], ragged.to_dense(-1, shape=shape)
        assert (found.shape, found.tolist()) == (expected.shape, expected.tolist()), shape
