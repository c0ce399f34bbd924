"""A buffer that a generator fills again is copied, whatever holds it."""

import collections
import dataclasses
import threading
import types

import numpy as np
import pandas as pd
import pytest

from headrace import Dataset


@dataclasses.dataclass
class Record:
    data: object


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    data: object


class Plain:
    def __init__(self, data):
        self.data, self.lock = data, threading.Lock()


def in_ring(buffer):
    record = Record(buffer)
    record.child = Record(record)
    return record


HOLDERS = {
    "dataclass": (Record, lambda row: row.data),
    "frozen": (Frozen, lambda row: row.data),
    "plain": (Plain, lambda row: row.data),
    "namespace": (lambda x: types.SimpleNamespace(data=x), lambda row: row.data),
    "nested": (lambda x: Plain([Record({"x": (x,)})]), lambda row: row.data[0].data["x"][0]),
    "in-list": (lambda x: {"x": [Record(x), None]}, lambda row: row["x"][0].data),
    "deque": (lambda x: collections.deque([x], 3), lambda row: row[0]),
    "memoryview": (memoryview, lambda row: row),
    "series": (lambda x: Record(pd.Series(x, copy=False)), lambda row: row.data),
    "ring": (in_ring, lambda row: row.child.data.data),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_reused_buffer_is_copied(name):
    hold, held = HOLDERS[name]
    buffer = np.zeros(2)
    holder = hold(buffer)

    def filled(n):
        buffer[:] = n
        return holder

    for rows in [
        Dataset.from_generator(lambda: map(filled, range(4))),
        Dataset.range(4).map(filled),
    ]:
        found = list(rows)
        assert [held(row)[0] for row in found] == [0, 1, 2, 3]
        assert {type(row) for row in found} == {type(holder)}


def test_an_object_without_data_is_shared():
    for value in [Plain("a name"), threading.Lock(), Record, np]:
        assert Dataset.range(1).map(lambda _, value=value: value).get_single_element() is value


@pytest.mark.parametrize(
    "lists",
    [
        [[[1, 2], [3, 4]], [[1], [2, 3]], [(1,), ()]],
        [[np.ones(2), np.ones(2)], [np.ones(2), np.ones(3)]],
        [[1, 2], [1, None], [None]],
        [[["a"], ["b"]], [["a"], ["b", "c"]]],
    ],
)
def test_a_list_has_one_type_whatever_its_lengths_and_gaps(lists):
    mapped = Dataset.range(len(lists)).map(lambda row: {"x": lists[row]})
    for dataset in mapped, Dataset.from_indexable([{"x": rows} for rows in lists]):
        for element, rows in zip(dataset, lists, strict=True):
            assert type(element["x"]) is np.ndarray
            for got, row in zip(element["x"], rows, strict=True):
                assert np.array_equal(got, row) and (got is not row or row is None)
