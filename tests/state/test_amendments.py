"""`load_state_dict(strict=False)`, and bookmarks that a cursor does not know."""

import itertools

import pytest
from support import RowError, fail_on, saved, stream, values

import headrace as hr
from headrace import Dataset
from headrace._core.run.opening import open_cursor, peek_context
from headrace._core.run.snapshot import Snapshot, Tagged

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors dropped")

AFTER = {
    "nothing": lambda d: d,
    "batch": lambda d: d.batch(3).prefetch(2),
    "shuffle": lambda d: d.shuffle(6, seed=1).batch(2),
    "repeat": lambda d: d.repeat(2).shuffle(4, seed=1),
    "window": lambda d: d.window(2).flat_map(lambda rows: rows),
}


def good_rows(outcomes):
    rows = [outcome for outcome in outcomes if outcome is not RowError]
    return list(itertools.chain(*(row if isinstance(row, list) else [row] for row in rows)))


def loaded(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state, strict=False)
    return iterator


@pytest.mark.parametrize("source", [Dataset.range, stream])
@pytest.mark.parametrize("after", AFTER)
def test_an_added_ignore_errors_loses_and_repeats_no_good_row(source, after):
    def build(add):
        return AFTER[after](add(source(20).map(fail_on(2, 3, 9, 15))))

    whole = values(build(lambda d: d))
    for position in range(len(whole)):
        with iter(build(lambda d: d)) as iterator:
            seen, state = values(iterator, position), saved(iterator)
        rest = values(loaded(build(Dataset.ignore_errors), state))
        assert RowError not in rest
        assert sorted(good_rows(seen + rest)) == sorted(good_rows(whole)), position

        again = []  # The states of the amended run restore exactly too.
        for _ in range(min(len(rest), 6)):
            with loaded(build(Dataset.ignore_errors), state) as iterator:
                again += values(iterator, 1)
                state = saved(iterator)
        assert again + values(loaded(build(Dataset.ignore_errors), state)) == rest, position


@pytest.mark.parametrize("maps", [0, 25])
def test_a_final_take_may_change_its_count(maps):
    def build(count):
        dataset = Dataset.range(100).shuffle(9, seed=0)
        for _ in range(maps):
            dataset = dataset.map(lambda x: x)
        return dataset.take(count).prefetch(1)

    with iter(build(10)) as iterator:
        values(iterator, 10)
        state = saved(iterator)
    assert values(loaded(build(30), state)) == values(build(30))[10:]
    with pytest.raises(hr.CheckpointError, match="another pipeline"):
        iter(build(30)).load_state_dict(state)
    with pytest.raises(hr.CheckpointError, match="ends after 5"):
        loaded(build(5), state)


def test_other_differences_are_still_refused():
    state = saved(iter(Dataset.range(9).take(8).ignore_errors().batch(2)))
    for other in (
        Dataset.range(9).take(7).ignore_errors().batch(2),
        Dataset.range(9).take(8).batch(2),
        Dataset.range(9).take(8).ignore_errors().batch(2, drop_remainder=True),
    ):
        with pytest.raises(hr.CheckpointError, match="another pipeline"):
            loaded(other, state)


@pytest.mark.parametrize("build", [lambda d: d, lambda d: d.batch(2), lambda d: d.shuffle(3, 0)])
def test_an_unknown_bookmark_falls_back_to_the_position(build):
    plan = build(stream(12))._plan
    cursor = open_cursor(plan, peek_context(plan)._replace(peeking=False))
    cursor.restore(Snapshot(4, 3, Tagged("from a later release", (1, 2))))
    assert values(cursor.read(99).elements()) == values(build(stream(12)))[4:]
