"""numpy_input_fn."""

import numpy as np
from support import plain, values

import headrace as hr


def test_numpy_input_fn_batches_across_epochs():
    build = hr.numpy_input_fn({"x": np.arange(3)}, np.arange(3) * 10, 4, 2, shuffle=False)
    want = [({"x": [0, 1, 2, 0]}, [0, 10, 20, 0]), ({"x": [1, 2]}, [10, 20])]
    assert values(build()) == values(build()) == want


def test_numpy_input_fn_without_labels_or_an_end():
    dataset = hr.numpy_input_fn(np.arange(3), batch_size=2, num_epochs=None, shuffle=False)()
    assert values(dataset, 4) == [[0, 1], [2, 0], [1, 2], [0, 1]]


def test_numpy_input_fn_shuffles_features_and_labels_together():
    ids = np.arange(50)
    first, second = map(plain, hr.numpy_input_fn(ids, ids, 50, 2, shuffle=True)())
    assert first[0] == first[1] != second[0] == second[1]
    assert sorted(first[0]) == sorted(second[0]) == ids.tolist()
