"""Errors are positions: each takes a row's place, and iteration goes on after it."""

import dataclasses
import re
import traceback

import numpy as np
import pytest
from support import RowError, fail_on, outcomes, restored, saved, stream, values

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors dropped")

E = RowError
CALLERS = pytest.mark.parametrize(
    "operator, attach",
    [
        ("map", lambda d, f: d.map(f)),
        ("map", lambda d, f: d.map(f, 3).prefetch(2)),
        ("map", lambda d, f: d.map(f, hr.AUTOTUNE)),
        ("random_map", lambda d, f: d.random_map(lambda x, _: f(x))),
        ("filter", lambda d, f: d.filter(lambda x: f(x) >= 0)),
        ("flat_map", lambda d, f: d.flat_map(lambda x: Dataset.from_tensors(f(x)))),
    ],
)


@CALLERS
def test_an_exception_keeps_its_type_and_gains_a_note(operator, attach):
    got = outcomes(attach(Dataset.range(100, 140), fail_on(137)))
    failure = got.pop(37)
    assert got == [x for x in range(100, 140) if x != 137]
    assert (failure.kind, failure.message) == (RowError, "bad row 137")
    (note,) = failure.notes
    assert operator in note
    assert re.search(r"\b37\b", note)


@CALLERS
def test_the_traceback_reaches_the_function(operator, attach):
    with pytest.raises(RowError) as caught:
        list(attach(Dataset.range(3), fail_on(1)))
    assert traceback.extract_tb(caught.tb)[-1].name == "check"


@CALLERS
def test_stop_iteration_from_a_function_is_an_error(operator, attach):
    got = values(attach(Dataset.range(3), lambda x: next(iter([])) if x == 1 else x))
    assert got == [0, RuntimeError, 2]


@CALLERS
@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_ignore_errors_does_not_swallow_requests_to_stop(operator, attach, kind):
    def stop(_):
        raise kind

    with pytest.raises(kind):
        list(attach(Dataset.range(3), stop).ignore_errors())


@CALLERS
def test_an_exception_that_refuses_changes_is_an_error_like_any_other(operator, attach):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        row: int

    def check(row):
        if row == 1:
            raise Frozen(row)
        return row

    first, failure, last = outcomes(attach(Dataset.range(3), check), 4)
    assert (first, failure.kind, last) == (0, Frozen, 2)
    assert operator in failure.notes[0]


@CALLERS
def test_ignore_errors_does_not_swallow_a_functions_budget_error(operator, attach):
    huge = hr.Sparse([], [], [2**40])
    with pytest.raises(hr.MemoryBudgetError):
        list(attach(Dataset.range(3), lambda _: huge.to_dense()).ignore_errors())


def test_the_note_of_a_reduce_func_names_group_by_window():
    groups = Dataset.range(1).group_by_window(int, lambda *_: 1 / 0, 1, name="pairs")
    assert outcomes(groups)[0].notes == ("raised in group_by_window 'pairs' at element 0",)


def test_the_note_gives_the_operators_name():
    (failure,) = outcomes(Dataset.range(1).map(fail_on(0), name="decode"))
    assert "decode" in failure.notes[0]


@pytest.mark.parametrize("source", [Dataset.range, stream])
@pytest.mark.parametrize(
    "follow, want",
    [
        (lambda d: d, [0, 1, E, 3, E, 5, 6]),
        (lambda d: d.take(3), [0, 1, E]),
        (lambda d: d.skip(3), [3, E, 5, 6]),
        (lambda d: d.shard(3, 1), [1, E]),
        (lambda d: d.shard(3, 0), [0, 3, 6]),
        (lambda d: d.take(4).enumerate(), [(0, 0), (1, 1), E, (3, 3)]),
        (lambda d: Dataset.zip(d, Dataset.range(4)), [(0, 0), (1, 1), E, (3, 3)]),
        (lambda d: Dataset.zip(Dataset.range(4), d), [(0, 0), (1, 1), E, (3, 3)]),
        (lambda d: Dataset.zip(d, d).take(4), [(0, 0), (1, 1), E, (3, 3)]),
        (lambda d: d.batch(2), [[0, 1], E, E, [3, 5], [6]]),
        (lambda d: d.batch(4), [E, E, [0, 1, 3, 5], [6]]),
        (lambda d: d.batch(9, drop_remainder=True), [E, E]),
        (lambda d: d.batch(4).take(3), [E, E, [0, 1, 3, 5]]),
        (lambda d: d.batch(4).repeat(2).skip(3), [[6], E, E, [0, 1, 3, 5], [6]]),
        (lambda d: d.filter(lambda x: x > 5), [E, E, 6]),
        (lambda d: d.ignore_errors(), [0, 1, 3, 5, 6]),
        (lambda d: d.batch(3).ignore_errors(), [[0, 1, 3], [5, 6]]),
    ],
)
def test_an_error_takes_a_rows_place(source, follow, want):
    assert values(follow(source(7).map(fail_on(2, 4)))) == want


def test_an_error_is_shuffled_like_its_row():
    order = values(Dataset.range(30).shuffle(8, seed=1))
    got = values(Dataset.range(30).map(fail_on(2, 20)).shuffle(8, seed=1))
    assert got == [E if row in (2, 20) else row for row in order]


@pytest.mark.parametrize(
    "odd_one",
    [np.zeros(3), np.zeros((2, 1)), {"x": np.zeros(2)}, "text", np.zeros(2, np.int64)],
    ids=["length", "rank", "nesting", "text", "dtype"],
)
def test_rows_that_cannot_be_stacked_are_one_error_in_place_of_their_batch(odd_one):
    dataset = Dataset.range(6).map(lambda i: odd_one if i == 3 else np.full(2, float(i)))
    first, failure, last = outcomes(dataset.batch(2))
    assert first.tolist() == [[0, 0], [1, 1]]
    assert last.tolist() == [[4, 4], [5, 5]]
    assert failure.kind is hr.DataError
    assert "batch" in failure.message


def test_unbatch_reports_an_element_whose_parts_differ_in_length():
    dataset = Dataset.range(1, 4).map(lambda n: (np.arange(n), np.arange(n + (n == 2))))
    assert values(dataset.unbatch()) == [(0, 0), hr.DataError, (0, 0), (1, 1), (2, 2)]


def test_a_generator_that_raises_gives_one_error_and_ends():
    def broken():
        yield 1
        raise RowError

    assert values(Dataset.from_generator(broken).repeat(2)) == [1, E, 1, E]


def test_a_factory_that_raises_gives_one_error_and_ends():
    assert values(Dataset.from_generator(lambda: 1 / 0), 5) == [ZeroDivisionError]


def test_flat_map_reports_a_result_that_is_no_dataset():
    (failure,) = outcomes(Dataset.range(1).flat_map(lambda x: [x]))
    assert issubclass(failure.kind, (TypeError, ValueError))
    assert "Dataset" in failure.message
    assert "flat_map" in failure.notes[0]


def test_ignore_errors_reports_what_it_dropped():
    with pytest.warns(UserWarning, match=r"2 of 7.*bad row 2"):
        list(Dataset.range(7).map(fail_on(2, 4)).ignore_errors())


@pytest.mark.parametrize("follow", [lambda d: d, lambda d: d.prefetch(1).batch(5)])
def test_ignore_errors_reports_also_if_its_input_is_not_read_to_the_end(follow):
    with pytest.warns(UserWarning, match=r"2 of 7.*bad row 2") as caught:
        list(follow(Dataset.counter().map(fail_on(2, 4)).ignore_errors().take(5)))
    assert len(caught) == 1


def test_an_error_that_no_retry_can_mend_ends_the_iterator(tmp_path):
    unstorable = Dataset.range(1).map(lambda _: object()).cache(tmp_path / "cache")
    assert values(unstorable, 5) == [TypeError]


def breaks_after(count):
    def rows():
        yield from range(count)
        raise RowError("the disk went away")

    return Dataset.from_generator(rows)


@pytest.mark.parametrize(
    "cut", [lambda d: d.shard(2, 0), lambda d: d.skip(10), lambda d: d.map(abs).skip(10)]
)
def test_skipping_an_error_that_ends_the_input_is_refused(cut):
    got = []
    with pytest.raises(hr.DataError, match=r"ended early.*the disk went away.*ignore_errors"):
        got.extend(cut(breaks_after(5)))
    assert got == values(cut(Dataset.range(5)))
    with pytest.warns(UserWarning, match="ignore_errors dropped.*the disk went away"):
        assert values(cut(breaks_after(5)).ignore_errors()) == got


def test_zip_refuses_if_another_error_hides_one_that_ends_an_input():
    pairs = Dataset.zip(Dataset.range(9).map(lambda x: 1 // int(x - 2)), breaks_after(2))
    assert values(pairs)[2:] == [hr.DataError]


def test_a_replay_that_fails_gives_its_cause():
    with iter(breaks_after(9)) as iterator:
        values(iterator, 8)
        state = saved(iterator)
    with pytest.raises(hr.CheckpointError) as raised:
        restored(breaks_after(2), state)
    assert isinstance(raised.value.__cause__, RowError)
