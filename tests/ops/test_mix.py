"""mix: exact proportions, stages, and states that outlive a change of the mixture."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from support import block_rows, restored, saved, values, with_optimizer

import headrace as hr
from headrace import Dataset

OFFSETS = {"web": 0, "code": 10**6, "books": 2 * 10**6, "added": 3 * 10**6}
FIRST = (0, {"web": 0.7, "code": 0.2, "books": 0.1})
LATER = {"web": 1, "books": 1, "added": 2}


def indexed(name):
    return Dataset.range(OFFSETS[name], OFFSETS[name] + 64).shuffle(64, seed=1).repeat()


def streamed(name):
    return indexed(name).filter(lambda n: n % 5 > 0)


def counted(name):
    return Dataset.counter(OFFSETS[name])


def mixture(stages, source=indexed, **options):
    names = {name for _, weights in stages for name in weights}
    return Dataset.mix({name: source(name) for name in names}, stages, **options)


each_source = pytest.mark.parametrize("source", [indexed, streamed])


def test_every_hundred_rows_hold_each_share_and_every_source_stays_in_order():
    rows = np.array(values(mixture([FIRST], counted), 2000))
    for stretch in rows.reshape(20, 100) // 10**6:
        assert np.bincount(stretch).tolist() == [70, 20, 10]
    assert rows[rows < 10**6].tolist() == list(range(1400))
    assert set(rows[::10] // 10**6) == {0, 1, 2}
    assert rows.tolist() != values(mixture([FIRST], counted, seed=1), 2000)


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_are_met_within_a_few_rows(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random(int(rng.integers(2, 40))) ** 6
    sources = {f"{n:02}": Dataset.from_tensors(n).repeat() for n in range(len(weights))}
    rows = Dataset.mix(sources, dict(zip(sources, weights, strict=True)), seed=seed)
    for start in 0, 10**15:
        found = np.bincount(rows.skip(start).batch(20_000).at(0), minlength=len(weights))
        assert np.abs(found - 20_000 * weights / weights.sum()).max() < 3


def test_the_order_never_changes_and_ignores_how_the_weights_are_written():
    sources = {"web": counted("web"), "code": counted("code")}
    rows = values(Dataset.mix(sources, {"web": 3, "code": 1}), 300)
    assert "".join(str(row // 10**6) for row in rows[:30]) == "001010000000101000010001010100"
    assert rows == values(
        Dataset.mix(dict(reversed(sources.items())), {"code": 0.1, "web": 0.3}), 300
    )


def test_it_is_read_by_position_and_ends_with_an_input_that_it_needs():
    calls = []
    sources = {
        "a": Dataset.range(500).map(lambda n: calls.append(n) or n),
        "b": Dataset.range(-9, 0),
    }
    rows = Dataset.mix(sources, [(0, {"a": 1, "b": 1}), (8, {"a": 1})])
    want = values(with_optimizer(rows, False))
    assert len(rows) == len(want) and want[-1] == 499
    calls.clear()
    assert rows.at(400) == want[400] and len(calls) == 1
    assert sorted(values(rows.global_shuffle(0))) == sorted(want)
    short = Dataset.mix(sources, {"a": 1, "b": 1})
    assert len(short) == len(values(with_optimizer(short, False))) < 40
    assert mixture([FIRST]).cardinality() == hr.INFINITE_CARDINALITY


@each_source
@pytest.mark.parametrize("optimize", [True, False])
def test_a_new_stage_may_begin_right_at_the_saved_place(source, optimize):
    def batches(*stages):
        return with_optimizer(mixture(stages, source).batch(10).prefetch(4), optimize)

    iterator = batches(FIRST).iterator(epoch=2)
    seen = values(iterator, 13)
    resumed = restored(batches(FIRST, (130, LATER)), saved(iterator))
    seen += values(resumed, 10)
    last = FIRST, (130, LATER), (235, {"code": 1})
    seen += values(restored(batches(*last), saved(resumed)), 10)
    assert seen == values(batches(*last).iterator(epoch=2), 33)
    for early in [FIRST, (129, LATER)], [(0, LATER)]:
        with pytest.raises(hr.CheckpointError, match="begin the new stage at row 130 or later"):
            restored(batches(*early), saved(iterator))


def packed(rows):
    return rows.map(lambda n: np.full(n % 7, n), 2).pack(8).shuffle(6, seed=0).batch(4)


@each_source
@pytest.mark.parametrize(
    "after", [packed, lambda d: d.shuffle(50, seed=0).batch(4), lambda d: d.batch(4)]
)
@pytest.mark.parametrize("partitions", [None, 4])
def test_the_row_that_the_error_names_is_allowed_and_changes_nothing_before_it(
    source, after, partitions
):
    def ranks(count, *stages):
        each = [after(mixture(stages, source)) for _ in range(count)]
        return [d.shard_batches(count, n, partitions=partitions) for n, d in enumerate(each)]

    with block_rows(5):
        iterators = list(map(iter, ranks(2, FIRST)))
        seen = [values(iterator, 21) for iterator in iterators]
    states = list(map(saved, iterators))
    with pytest.raises(hr.CheckpointError, match="differs from the saved one from row 9") as caught:
        restored(ranks(1, FIRST, (9, LATER))[0], states)
    stages = FIRST, (int(re.search(r"at row (\d+)", str(caught.value))[1]), LATER)
    assert [values(rank, 21) for rank in ranks(2, *stages)] == seen
    for rank in ranks(4, *stages)[::3]:
        rest = values(restored(rank, states), 150)
        assert rest == values(rank.iterator(epoch=0), 171)[21:]
        assert re.search(r"\b3000\d\d\d\b", json.dumps(rest))


def test_a_stage_begins_at_its_row_of_the_global_batches():
    rows = mixture([(0, {"web": 1}), (20, {"code": 1})], counted)
    for dataset in rows, rows.take(32):
        steps = values(dataset.batch(8).shard_batches(1, 0, "pad", partitions=4), 4)
        assert [Counter(n // 10**6 for n in step)[1] for step, _ in steps] == [0, 0, 4, 8]


def test_only_what_has_been_used_must_stay_the_same():
    planned = FIRST, (500, LATER)
    iterator = iter(mixture(planned).take(200))
    values(iterator, 100)
    state = saved(iterator)

    def changing(changed):
        return mixture(planned, lambda name: (streamed if name == changed else indexed)(name))

    for other in changing("added"), mixture([FIRST]):
        assert values(restored(other.take(200), state)) == values(mixture(planned), 200)[100:]
    for other, message in [
        (changing("code").take(200), "the input 'code' of mix has other operators or files"),
        (mixture(planned, seed=1).take(200), "from row 0 on.*keep the seed"),
        (mixture([FIRST]).skip(1).take(200), "another pipeline"),
        (mixture([FIRST]).take(300), "another pipeline"),
    ]:
        with pytest.raises(hr.CheckpointError, match=message):
            restored(other, state)
    longer = iter(mixture([FIRST]).take(300))
    longer.load_state_dict(state, strict=False)
    assert len(values(longer)) == 200


def test_drawn_seeds_follow_their_sources_into_a_new_mixture():
    def unseeded(name):
        return Dataset.range(OFFSETS[name], OFFSETS[name] + 64).shuffle(64).repeat()

    iterator = iter(mixture([FIRST], unseeded).shuffle(5))
    values(iterator, 50)
    resumed = restored(mixture([FIRST, (300, LATER)], unseeded).shuffle(5), saved(iterator))
    assert values(resumed, 200) == values(iterator, 200)


@pytest.mark.parametrize(
    "after", [lambda d: d.global_shuffle(0), lambda d: d.cache(), lambda d: d.split([0.5, 0.5])[0]]
)
def test_no_stage_is_added_before_an_operator_that_depends_on_all_rows(after):
    def finite(*stages):
        return after(mixture(stages, lambda name: counted(name).take(5000)))

    dataset = finite(FIRST)
    values(dataset)
    iterator = iter(dataset)
    next(iterator)
    with pytest.raises(hr.CheckpointError, match="differs from the saved one"):
        restored(finite(FIRST, (7000, LATER)), saved(iterator))


@each_source
def test_restoring_late_takes_no_more_work_or_room_than_early(source):
    calls = []

    def documents(name):
        return source(name).map(lambda n: calls.append(n) or n)

    iterator, states = iter(packed(mixture([FIRST], documents))), []
    for steps in 20, 600:
        values(iterator, steps)
        state = saved(iterator)
        assert len(json.dumps(state)) < 2000
        states.append(state)
    iterator.close()
    for state in states:
        calls.clear()
        with restored(packed(mixture([FIRST], documents)), state):
            assert len(calls) < 1500  # The late state lies 6,500 documents in.


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"a": 1}, "nothing for 'b'"),
        ({"a": 1, "b": 1, "c": 1}, "names 'c', but datasets has"),
        ({"a": 0, "b": 0}, "not all zero"),
        ([1, 2], "dict by name, or a list of"),
        ([(5, {"a": 1, "b": 1})], "begin with 0"),
        ([(0, {"a": 1}), (0, {"b": 1})], "and rise"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Dataset.mix({"a": Dataset.range(3), "b": Dataset.range(3)}, weights)
