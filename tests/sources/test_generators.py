"""from_generator."""

import itertools

import numpy as np
import pytest
from support import assert_same, outcomes, plain, values

import headrace as hr
from headrace import Dataset


def test_a_generator_without_a_signature_follows_the_rules_for_constants():
    dataset = Dataset.from_generator(lambda: iter([(1, 0.5, "a", {"x": np.uint8([1])})]))
    assert_same(list(dataset), [(np.int32(1), np.float32(0.5), "a", {"x": np.uint8([1])})])


def test_a_generator_gets_its_arguments_anew_for_each_pass():
    assert values(Dataset.from_generator(range, args=(1, 3)).repeat(2)) == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "row", [[1, 2, 3], [[1, 2]], ["a", "b"], {"x": 1}, None, [1, 2**40], [0.5, 1]], ids=str
)
def test_a_row_that_breaks_the_signature_is_an_error_in_its_place(row):
    dataset = Dataset.from_generator(
        lambda: iter([[1, 2], row, [3, 4]]), output_signature=hr.TensorSpec((2,), np.int32)
    )
    assert values(dataset) == [[1, 2], hr.DataError, [3, 4]]


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (hr.Ragged.from_rows([[1], [2, 3]]), hr.RaggedSpec),
        (hr.Sparse([[0, 0]], [1], (2, 3)), hr.SparseSpec),
    ],
)
def test_the_signature_holds_for_the_shapes_of_ragged_and_sparse_rows(row, kind):
    def read(*shape):
        return values(
            Dataset.from_generator(lambda: [row], output_signature=kind(shape, row.dtype))
        )

    assert read(2, None) == read(None, 3) == [plain(row)]
    assert read(5, None) == read(None, None, None) == [hr.DataError]


@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize("follow", [lambda d: d, lambda d: d.prefetch(1)])
def test_a_spent_generator_is_explained(count, follow):
    spent = (i for i in range(2))
    first, second, failure = outcomes(
        follow(Dataset.from_generator(lambda: spent)).repeat(count), 3
    )
    assert (first, second) == (0, 1)
    assert issubclass(failure.kind, ValueError)
    assert "generator" in failure.message


@pytest.mark.timeout(10)
def test_a_spent_generator_does_not_spin_under_ignore_errors():
    spent = (i for i in range(2))
    with pytest.raises(ValueError, match="generator"):
        list(Dataset.from_generator(lambda: spent).repeat().ignore_errors())


def test_a_spent_generator_is_explained_in_the_second_epoch():
    spent = iter([1, 2])
    dataset = Dataset.from_generator(lambda: spent)
    assert list(dataset) == [1, 2]
    with pytest.raises(ValueError, match="generator"):
        list(dataset)


def test_a_factory_may_return_the_same_list():
    rows = [1, 2]
    assert values(Dataset.from_generator(lambda: rows).repeat(2)) == [1, 2, 1, 2]


def test_an_endless_generator_can_be_cut():
    assert values(Dataset.from_generator(itertools.count).skip(2).take(2)) == [2, 3]


def test_masked_values_are_refused_under_a_signature():
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    rows = Dataset.from_generator(lambda: [masked], output_signature=hr.TensorSpec([2], "f8"))
    with pytest.raises(hr.DataError, match="masked"):
        list(rows)
