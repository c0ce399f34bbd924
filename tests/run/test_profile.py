import time

import numpy as np
import pytest
from support import RowError, fail_on, no_leaked_threads, restored, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset


def slow(x):
    time.sleep(0.005)
    return x


def by_operator(report):
    return {stage.name.partition("(")[0]: stage for stage in report.stages}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_the_slow_stage_is_named_and_its_time_is_its_own(source, optimize):
    dataset = source(99).map(abs).map(slow).shuffle(4).batch(5).prefetch(1)
    with no_leaked_threads():
        report = hr.profile(with_optimizer(dataset, optimize), steps=8)
    assert (report.steps, report.bottleneck.name) == (8, "map(slow)")
    assert report.bottleneck.seconds >= 40 * 0.005
    assert by_operator(report)["batch"].seconds < report.bottleneck.seconds / 2
    assert "num_parallel_calls=hr.AUTOTUNE" in report.advice


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_each_stage_counts_its_rows_once(source):
    report = hr.profile(source(30).take(-1).filter(lambda x: x % 3 == 0).repeat(2).batch(4))
    assert [stage.rows for stage in report.stages] == [60, 60, 20, 20, 5]
    assert report.steps == 5


def test_buffered_bytes_are_those_of_the_buffer():
    rows = stream(300).map(lambda _: np.zeros(10_000, np.uint8))
    stages = by_operator(hr.profile(rows.shuffle(100)))
    assert 100 * 10_000 <= stages["shuffle"].buffered_bytes < 250 * 10_000
    assert stages["map"].buffered_bytes == 0


def test_it_says_what_autotune_chose():
    waiting = Dataset.range(300).map(slow, hr.AUTOTUNE)
    assert "threads" in by_operator(hr.profile(waiting, 300))["map"].note
    cheap = Dataset.range(3).map(abs, hr.AUTOTUNE)
    assert by_operator(hr.profile(cheap))["map"].note.endswith("AUTOTUNE chose to run inline")


def test_inner_datasets_count_towards_flat_map():
    report = hr.profile(Dataset.range(3).flat_map(lambda _: Dataset.range(4).map(slow)))
    assert report.bottleneck.name == "flat_map()" and report.bottleneck.seconds >= 12 * 0.005
    assert "interleave" in report.advice


def test_it_uses_up_no_epoch():
    dataset = Dataset.range(50).shuffle(50, seed=1)
    hr.profile(dataset)
    assert values(dataset) == values(dataset.iterator(epoch=0))


def test_a_live_iterator_tells_how_long_its_consumer_waited():
    with iter(Dataset.range(99).map(slow).batch(2)) as iterator:
        assert iterator.stats().steps == 0
        for _ in range(5):
            next(iterator)
            time.sleep(0.02)
        report = iterator.stats()
    assert (report.steps, report.bottleneck.name, report.bottleneck.rows) == (5, "map(slow)", 10)
    assert 10 * 0.005 <= report.waited <= report.seconds - 5 * 0.02


def mixture(folder):
    (folder / "long.txt").write_text("123456789\n" * 40)
    sources = {"long": hr.TextLineDataset(folder / "long.txt"), "short": stream(10).map(str)}
    mixed = Dataset.mix({name: d.repeat() for name, d in sources.items()}, {"long": 1, "short": 1})
    return mixed.map(lambda text: np.ones(len(text), np.int32)).pack(10).batch(4)


def test_sources_count_their_rows_passes_and_tokens(tmp_path):
    report = hr.profile(mixture(tmp_path), 50)
    long, short = report.sources["long"], report.sources["short"]
    assert long.tokens == pytest.approx(9 * short.tokens, rel=0.02)
    assert 2000 <= long.tokens + short.tokens < 2400
    assert (long.passes, short.passes) == (long.rows // 40, pytest.approx(short.rows / 10, abs=1))


def test_workers_and_partitions_report_their_stages(tmp_path):
    (tmp_path / "a.txt").write_text("123456789\n" * 40)
    rows = hr.TextLineDataset(tmp_path / "a.txt", name="a").repeat().map(slow)
    steps = rows.map(lambda text: np.ones(len(text))).pack(9).batch(4)
    steps = steps.shard_batches(1, 0, partitions=2).prefetch(2, workers=2, executor="process")
    with iter(steps) as first:
        next(first)
        state = first.state_dict()
    with restored(steps, state) as iterator:
        values(iterator, 10)
        report = iterator.stats()
    assert (report.steps, report.bottleneck.name) == (10, "map(slow)")
    assert report.sources["a"].tokens >= 10 * 4 * 9
    assert "more workers" in report.advice


@pytest.mark.parametrize(
    ("build", "words", "absent"),
    [
        (lambda d: d.filter(lambda x: slow(x) > 0).batch(2), "partitions=8", "more workers"),
        (lambda d: d.map(slow, 2).batch(2), "executor='process'", "partitions"),
        (lambda d: d.repeat().map(slow, 2).batch(2), "executor='process'", "cache"),
        (lambda d: d.random_map(lambda x, _: slow(x), num_parallel_calls=2), "process", "cache"),
    ],
)
def test_the_advice_suits_the_pipeline(build, words, absent):
    advice = hr.profile(build(Dataset.range(99)), 5).advice
    assert words in advice and absent not in advice


def test_the_statistics_reach_tensorboard(tmp_path):
    with hr.summary.FileWriter(tmp_path / "logs") as writer:
        hr.profile(mixture(tmp_path), 5).write(writer)
    (events,) = (path.read_bytes() for path in (tmp_path / "logs").iterdir())
    assert b"profile/waited" in events and b"profile_tokens/long" in events


def test_it_prints_as_a_table_and_as_html():
    report = hr.profile(Dataset.range(9).map(lambda x: x, name="<b>"))
    assert str(report).splitlines()[0].split()[:3] == ["stage", "time", "share"]
    assert "Bottleneck: " in str(report) and "Try next: " in str(report)
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_an_empty_dataset_has_a_profile():
    assert "0 steps" in str(hr.profile(Dataset.range(0)))


def test_errors_are_raised():
    with pytest.raises(RowError):
        hr.profile(Dataset.range(9).map(fail_on(2)))
    with pytest.raises(ValueError, match="steps"):
        hr.profile(Dataset.range(9), steps=0)
