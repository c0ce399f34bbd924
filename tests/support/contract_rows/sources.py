"""Sources that read no files."""

import numpy as np

import headrace as hr
from headrace import Dataset
from support import RowError, stream
from support.contract_rows import (
    ROWS,
    UNKNOWN,
    Row,
    columns,
    fail_some,
    generated,
    indexed,
    records,
)


def broken_generator():
    yield from records(4)
    raise RowError("the generator broke")


class Flaky:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return fail_some(records()[index])


def ragged():
    return {
        "words": hr.Ragged.from_rows([["a", "bc"], [], [], ["def"], ["", "g"]]),
        "nested": hr.Ragged.from_rows([[[1], []], [], [[2, 3]], [[]], [[4], [5, 6]]]),
        "pairs": hr.Ragged(np.arange(8.0).reshape(4, 2), [0, 0, 3, 3, 4, 4]),
    }


def sparse():
    return hr.Sparse([[3, 1], [0, 0], [0, 2], [4, 2]], [1.5, 2.5, 3.5, 4.5], [5, 3])


# fmt: off
TABLE = [
    Row("from_tensor_slices", 9, lambda: indexed()),
    Row("from_tensor_slices/bytes", 3, lambda: Dataset.from_tensor_slices([b"a\0", b"", b"c"])),
    Row("from_tensor_slices/empty", 0, lambda: Dataset.from_tensor_slices(np.zeros((0, 2)))),
    Row("from_tensors", 1, lambda: Dataset.from_tensors(columns())),
    Row("range", 7, lambda: Dataset.range(20, 0, -3)),
    Row("counter", 7, lambda: Dataset.counter(2**60, 3).take(7)),
    Row("from_generator", UNKNOWN, lambda: generated()),
    Row("from_generator/signature", UNKNOWN, lambda: stream(7)),
    Row("from_generator/raises", UNKNOWN, lambda: Dataset.from_generator(broken_generator)),
    Row("from_indexable", 9, lambda: Dataset.from_indexable(records())),
    Row("from_indexable/raises", 9, lambda: Dataset.from_indexable(Flaky())),
    Row("numpy_input_fn", 5, lambda: hr.numpy_input_fn(
        columns(), np.arange(9), 4, 2, shuffle=False)()),
    Row("from_tensor_slices/ragged", 5, lambda: Dataset.from_tensor_slices(ragged())),
    Row("from_tensor_slices/ragged-batches", 3,
        lambda: Dataset.from_tensor_slices(ragged()).batch(2)),
    Row("from_tensor_slices/sparse", 5, lambda: Dataset.from_tensor_slices(sparse())),
    Row("from_tensors/composite", 1, lambda: Dataset.from_tensors((ragged(), sparse()))),
]
# fmt: on
