"""from_indexable."""

import pytest
from support import values

import headrace as hr
from headrace import Dataset


class Squares:
    def __init__(self, count):
        self.count, self.asked = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.asked.append(index)
        return {"square": index * index}


def test_an_indexable_is_asked_with_python_ints_and_only_for_rows_in_use():
    squares = Squares(10_000)
    rows = values(Dataset.from_indexable(squares).shuffle(10_000).take(3))
    assert rows == [{"square": i * i} for i in squares.asked]
    assert [type(index) for index in squares.asked] == [int] * 3


def test_an_index_error_inside_an_indexable_is_not_the_end():
    class Short(list):
        def __len__(self):
            return 3

    assert values(Dataset.from_indexable(Short([7]))) == [7, IndexError, IndexError]


def test_an_indexable_cannot_hide_a_lack_of_memory():
    class Greedy:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            raise hr.MemoryBudgetError("too much")

    with pytest.raises(hr.MemoryBudgetError):
        list(Dataset.from_indexable(Greedy()).ignore_errors())
