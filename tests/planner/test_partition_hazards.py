"""Partitions say so when they would lose, oversample or never find rows."""

import warnings

import numpy as np
import pytest

import headrace as hr
from headrace import Dataset


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings(action="error"):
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
def test_a_finite_pass_warns_if_each_partition_leaves_out_rows(build):
    with pytest.warns(UserWarning, match="each of the 4 partitions of .* leave out more rows"):
        assert len(one_pass(build())) < len(list(build()))


def test_a_finite_pass_that_loses_nothing_is_quiet():
    assert one_pass(Dataset.range(56).batch(7, drop_remainder=True).unbatch()) == list(range(56))
    assert len(one_pass(Dataset.sample_from_datasets(halves(), seed=0))) == 100


@pytest.mark.parametrize(
    "read",
    [
        lambda names: names.interleave(hr.TextLineDataset, 2).repeat(),
        lambda names: names.repeat().flat_map(hr.TextLineDataset),
        lambda names: hr.TextLineDataset(names.repeat()),
    ],
)
def test_names_of_uneven_files_warn_under_repeat(tmp_path, read):
    def first_batch(lines):
        for name, count in zip("abcd", lines, strict=True):
            (tmp_path / name).write_text("x\n" * count)
        rows = read(Dataset.list_files(tmp_path / "*", seed=0))
        return rows.batch(2).shard_batches(1, 0, partitions=2).at(0)

    assert len(first_batch([1, 9, 5, 5])) == 2
    with pytest.warns(UserWarning, match="uneven, from 4 to 36 bytes, so repeat oversamples"):
        first_batch([1, 1, 9, 9])


def test_files_that_are_one_row_each_may_differ_in_size(tmp_path):
    (tmp_path / "a").write_text("x")
    (tmp_path / "b").write_text("x" * 100)
    sizes = Dataset.list_files(tmp_path / "*", seed=0).map(hr.io.read_file).map(len).repeat()
    assert sizes.batch(2).shard_batches(1, 0, partitions=2).at(0).tolist() == [1, 100]


def test_a_mixture_names_the_repeating_input_that_ends_it(tmp_path):
    (tmp_path / "full").write_text("x\n")
    (tmp_path / "empty").touch()
    sources = {name: hr.TextLineDataset(tmp_path / name).repeat() for name in ("full", "empty")}
    with pytest.warns(UserWarning, match="'empty' has no rows, though it repeats"):
        assert len(list(Dataset.mix(sources, {"full": 1, "empty": 1}))) < 100


def test_batches_by_tokens_are_refused_with_a_remedy():
    batches = Dataset.range(8).map(np.ones).repeat().batch_by_tokens(16)
    with pytest.raises(ValueError, match="differ in size; use pack or padded_batch"):
        batches.shard_batches(2, 0, partitions=2)
