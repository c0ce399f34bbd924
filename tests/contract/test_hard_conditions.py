"""Every row of the contract table again: with tensors, with rows that grow, and across a fork."""

import contextlib
import os
import signal
import zlib

import numpy as np
import pytest
from support import (
    Failure,
    assert_same,
    block_rows,
    contract_rows,
    frozen,
    leaves,
    modules_of,
    no_leaked_threads,
    outcomes,
    restored,
    saved,
    traced,
    with_budget,
)
from support.contract_rows import ROWS, generated, records

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

TABLE = [row for subject in modules_of(contract_rows) for row in subject.TABLE]
OPERATORS = [row for row in TABLE if row.build.__code__.co_argcount]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


@pytest.fixture
def in_new_folder(tmp_path, monkeypatch):
    """Call it between two pipelines that must not share a cache file."""

    def move():
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        folder.mkdir()
        monkeypatch.chdir(folder)

    move()
    with no_leaked_threads():
        yield move


def without_tensors(element):
    if isinstance(element, dict):
        return {key: without_tensors(item) for key, item in element.items()}
    if isinstance(element, (tuple, list)):
        return tuple(map(without_tensors, element))
    return element.numpy()[()] if hasattr(element, "numpy") else element


@each(OPERATORS)
def test_tensors_in_one_reused_buffer_give_what_arrays_give(row, in_new_folder):
    torch = pytest.importorskip("torch")
    buffer, rows = torch.zeros(2), records()

    def refill(number):
        return rows[number] | {"x": buffer.copy_(torch.from_numpy(rows[number]["x"]))}

    arrays = row.build(Dataset.range(ROWS).map(lambda number: rows[number]))
    want = [outcomes(arrays) for _ in range(2)]
    in_new_folder()
    tensors = row.build(Dataset.range(ROWS).map(refill))
    for epoch in want:
        got = outcomes(tensors)
        assert_same(without_tensors(got), without_tensors(epoch))
        for leaf in leaves(tuple(got)):
            if torch.is_tensor(leaf):
                leaf.fill_(99)


BUDGET = 1 << 20
SMALL_ROWS, LARGE_ROWS, SMALL_BYTES = 290, 110, 50


def growing_row(number):
    size = SMALL_BYTES * (1 if number < SMALL_ROWS else 1000)
    return {"id": np.int64(number), "name": str(number).ljust(size), "x": np.ones(2, np.float32)}


GROWING = {
    "map": lambda count: Dataset.range(count).map(growing_row),
    "generator": lambda count: Dataset.from_generator(lambda: map(growing_row, range(count))),
}


def digest(*element):
    short = [len(leaf) if isinstance(leaf, str) else np.shape(leaf) for leaf in leaves(element)]
    numbers = [leaf for leaf in leaves(element) if isinstance(leaf, np.generic)]
    return np.uint32(zlib.crc32(repr((short, numbers)).encode()))


@pytest.mark.parametrize("source", GROWING)
@each([row for row in OPERATORS if row.name != "assert_cardinality"])  # That one counts to ROWS.
def test_rows_that_grow_a_thousandfold_stay_within_the_budget(row, source, in_new_folder):
    """The large rows take five times the budget. Only what must hold them all may refuse."""

    def build():  # The batch makes the operator work as far ahead as it ever does.
        return row.build(GROWING[source](SMALL_ROWS + LARGE_ROWS)).map(digest).batch(350)

    def read_and_resume():
        with iter(with_budget(build(), BUDGET)) as iterator:
            first, state = outcomes(iterator, 1), saved(iterator)
        if first and isinstance(first[0], Failure) and first[0].kind is hr.MemoryBudgetError:
            return None
        with contextlib.suppress(hr.MemoryBudgetError):
            iterator = restored(with_budget(build(), BUDGET), state)
            return first + outcomes(iterator, len(want))

    want = outcomes(build())
    in_new_folder()
    got, peak = traced(read_and_resume)
    assert peak < 2 * BUDGET
    if got is None or any(getattr(x, "kind", None) is hr.MemoryBudgetError for x in got):
        assert row.name in ("cache", "shuffle/full")
    else:
        assert frozen(got) == frozen(want)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@each(TABLE)
def test_a_forked_child_that_reads_on_leaves_its_parent_alone(row, in_new_folder):
    def build():
        return row.build(generated()) if row in OPERATORS else row.build()

    unbroken = build()
    want = [outcomes(unbroken) for _ in range(2)]
    in_new_folder()
    dataset = build()
    with block_rows(2), iter(dataset) as iterator:
        got = outcomes(iterator, 1)
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(3)  # Another thread may have held a lock at the fork.
                outcomes(iterator, 50)
                iterator.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        got += outcomes(iterator)
    assert_same([got, outcomes(dataset)], want)
