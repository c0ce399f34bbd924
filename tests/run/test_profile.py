import time

import numpy as np
import pytest
from support import RowError, fail_on, no_leaked_threads, stream, values, with_optimizer

import headrace as hr
from headrace import Dataset
from headrace._core.run.meter import Meter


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


def test_ordinary_iteration_measures_nothing(monkeypatch):
    monkeypatch.delattr(Meter, "watch")
    monkeypatch.delattr(Meter, "hold")
    assert len(values(stream(9).shuffle(3).map(abs).batch(3).prefetch(1))) == 3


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
