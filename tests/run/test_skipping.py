"""`Iterator.skip`, and what `at` computes."""

import pytest
from support import fail_on, restored, saved, stream, values

import headrace as hr
from headrace import Dataset

PIPELINES = {
    "gathered": lambda d: d.shuffle(30, seed=0).batch(4),
    "mapped": lambda d: d.map(int).batch(4).repeat(2).prefetch(2),
    "filtered": lambda d: d.map(fail_on(5, 50)).filter(lambda n: n % 3 > 0).batch(4),
    "ranks": lambda d: d.map(int, 2).batch(4).shard_batches(2, 1),
    "workers": lambda d: d.map(int).batch(4).prefetch(2, workers=2),
}


@pytest.mark.parametrize("source", [Dataset.range, stream])
@pytest.mark.parametrize("name", PIPELINES)
def test_it_leads_where_reading_would(name, source):
    dataset = PIPELINES[name](source(99))
    whole = values(dataset.iterator(0))
    with dataset.iterator(0) as iterator:
        assert iterator.skip(2) == 2
        assert values(iterator, 3) == whole[2:5]
        latest = iterator.origins()
        assert (iterator.skip(0), iterator.skip(1), iterator.skip(6)) == (0, 1, 6)
        assert iterator.origins() == latest
        assert values(restored(dataset, saved(iterator))) == whole[12:]
        assert values(iterator, 1) == whole[12:13]
        assert iterator.skip(10**9) == len(whole) - 13
        assert values(iterator) == []
        assert iterator.stats().steps == 4


@pytest.mark.parametrize("source", ["range", "file"])
def test_by_position_no_function_runs_for_other_elements(source, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{n}\n" for n in range(9000)))
    rows = Dataset.range(9000) if source == "range" else hr.TextLineDataset(tmp_path / "a.txt")
    calls = []
    batches = rows.map(lambda n: calls.append(int(n)) or int(n)).batch(4)
    assert batches.prefetch(2).at(1234).tolist() == calls == [4936, 4937, 4938, 4939]
    calls.clear()
    iterator = iter(batches)
    iterator.skip(1234)
    assert next(iterator).tolist() == calls == [4936, 4937, 4938, 4939]
