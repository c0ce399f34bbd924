"""batch_by_tokens(size=...), and pad_to_multiple_of by key and axis."""

import numpy as np
import pytest
from support import RowError, fail_on, restored, saved, values

from headrace import DataError, Dataset


def manifest():
    return Dataset.from_tensor_slices({"id": np.arange(6), "seconds": [2.5, 9, 2.5, 4, 0, 5]})


def test_size_gives_the_lengths():
    batches = manifest().batch_by_tokens(10, size=lambda row: row["seconds"])
    assert [batch["id"] for batch in values(batches)] == [[0, 2, 4], [1], [3, 5]]
    with batches.iterator(0) as iterator:
        next(iterator)
        assert values(restored(batches, saved(iterator))) == values(batches)[1:]


def test_a_row_without_a_usable_size_is_an_error_of_its_own():
    assert values(Dataset.range(4).batch_by_tokens(9, size=fail_on(1))) == [RowError, [0, 2, 3]]
    for size in -1, float("nan"), "3", [1, 2], True:
        with pytest.raises(DataError, match="size must return a number"):
            list(Dataset.range(2).batch_by_tokens(9, size=lambda _, size=size: size))
    with pytest.raises(DataError, match=r"has 9 tokens.*max_tokens, 8"):
        list(manifest().batch_by_tokens(8, size=lambda row: row["seconds"]))
    with pytest.raises(TypeError, match="size"):
        manifest().batch_by_tokens(8, size=3)


def pictures():
    return Dataset.range(1, 4).map(
        lambda n: {"image": np.ones((n, 5, 3)), "text": np.ones(n), "rest": np.ones(n), "id": n}
    )


def test_each_key_and_axis_has_its_own_multiple():
    (batch,) = pictures().padded_batch(3, pad_to_multiple_of={"image": (2, 4, 1), "text": 8})
    shapes = {"image": (3, 4, 8, 3), "text": (3, 8), "rest": (3, 3), "id": (3,)}
    assert {key: value.shape for key, value in batch.items()} == shapes
    assert batch["image"].sum() == 6 * 15
    batches = pictures().batch_by_tokens(16, pad_to_multiple_of={"text": 8})
    assert [batch["text"].shape for batch in batches] == [(2, 8), (1, 8)]


def test_one_value_serves_all_that_is_nested_under_its_key():
    rows = Dataset.range(1, 3).map(lambda n: {"id": n, "found": {"a": np.ones(n), "b": np.ones(n)}})
    (batch,) = rows.padded_batch(2, padding_values={"found": -1}, pad_to_multiple_of={"found": 3})
    assert batch["found"]["a"].tolist() == batch["found"]["b"].tolist() == [[1, -1, -1], [1, 1, -1]]


@pytest.mark.parametrize(
    ("multiple", "message"),
    [
        ({"image": (2, 2)}, "which has 3 axes"),
        ({"photo": 2}, "names 'photo'"),
        ({"text": 0}, "at least 1"),
        ({"text": {"ids": 2}}, "must nest like"),
    ],
)
def test_multiples_that_do_not_fit_are_refused(multiple, message):
    with pytest.raises((ValueError, DataError), match=f"pad_to_multiple_of.*{message}"):
        list(pictures().padded_batch(3, pad_to_multiple_of=multiple))
