"""A finite pass over partitions has the rows of one without."""

import warnings

import pytest

import headrace as hr
from headrace import Dataset


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".* needs all of its input")
        yield


def one_pass(rows):
    steps = rows.batch(8).shard_batches(1, 0, "pad", partitions=4)
    return sorted(n for batch, mask in steps for n in batch[mask].tolist())


def halves():
    return [Dataset.range(50), Dataset.range(100, 150)]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.mix(dict(zip("ab", halves(), strict=True)), {"a": 1, "b": 1}),
        lambda: Dataset.sample_from_datasets(halves(), seed=0, stop_on_empty_dataset=True),
        lambda: Dataset.range(50).batch(7, drop_remainder=True).unbatch(),
        lambda: Dataset.range(50).filter(lambda n: n >= 0).batch(7, True).unbatch(),
    ],
)
def test_operators_that_leave_out_rows_leave_out_no_more(build):
    assert one_pass(build()) == sorted(build())


def test_a_finite_pass_that_loses_nothing_is_quiet():
    assert one_pass(Dataset.range(56).batch(7, drop_remainder=True).unbatch()) == list(range(56))
    assert len(one_pass(Dataset.sample_from_datasets(halves(), seed=0))) == 100


def test_a_mixture_names_the_repeating_input_that_ends_it(tmp_path):
    (tmp_path / "full").write_text("x\n")
    (tmp_path / "empty").touch()
    sources = {name: hr.TextLineDataset(tmp_path / name).repeat() for name in ("full", "empty")}
    with pytest.raises(hr.DataError, match="'empty' has no rows, though it repeats"):
        list(Dataset.mix(sources, {"full": 1, "empty": 1}))
