"""Trainer, Accelerate and Lightning on two processes that are killed, and resume in a later epoch.

The runs are in support/torch_runs.py, and are made once for all of these tests.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from support.two_ranks import needs_fork, results_of

import headrace as hr

pytestmark = [needs_fork, pytest.mark.timeout(600)]

ROWS, EPOCHS = 24, 3
RUNS = [
    "Trainer, its own loader",
    "Trainer",
    "Trainer, at an epoch's end",
    "Trainer, no length",
    "Trainer, partitions, then one rank",
    "Accelerate, then one rank",
    "Accelerate, shard",
    "Lightning, shard",
    "Lightning, partitions, then one rank",
]
CASES = re.findall(
    r"^def check_(\w+)", (Path(__file__).parents[1] / "support/torch_cases.py").read_text(), re.M
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("torch_runs", tmp_path_factory.mktemp("runs"))


def global_batches(ranks):
    return np.concatenate([rank["rows"] for rank in ranks], axis=1).tolist()


def order(epoch):
    return list(hr.Dataset.range(ROWS).shuffle(ROWS, seed=1).iterator(epoch=epoch))


def test_each_run_has_every_row_once_an_epoch_and_resumes_exactly(results):
    for name in RUNS:
        unbroken, killed, resumed = (
            global_batches(results[name][part]) for part in ("unbroken", "killed", "resumed")
        )
        epochs = np.reshape(unbroken, (EPOCHS, ROWS)).tolist()
        assert [sorted(epoch) for epoch in epochs] == [list(range(ROWS))] * EPOCHS, name
        assert len(set(map(tuple, epochs))) == EPOCHS, name
        assert killed == unbroken[: len(killed)], name
        # Only the step that the kill cut short is taken again.
        saved = len(unbroken) - len(resumed)
        assert saved >= len(unbroken) // EPOCHS and 0 < len(killed) - saved <= 4, name
        assert resumed == unbroken[saved:], name
        if "one rank" not in name:
            ends = (results[name][part][0].get("weights") for part in ("unbroken", "resumed"))
            assert next(ends) == next(ends), name


def test_trainer_keeps_the_order_reads_only_its_own_rows_and_replays_none(results):
    run = results["Trainer"]
    assert np.ravel(global_batches(run["unbroken"])).tolist() == order(0) + order(1) + order(2)
    for rank in run["resumed"]:
        assert rank["mapped"] == np.ravel(rank["rows"]).tolist()
    evaluated = [row for rank in run["unbroken"] for batch in rank["evaluated"] for row in batch]
    assert sorted(evaluated) == sorted(order(0)[:16])
    assert "headrace_state.json is missing" in run["unbroken"][0]["foreign checkpoint"][0]


def test_no_wrong_way_stays_silent(results):
    first, second = results["mistakes"]
    for case, words in {
        "passed through": "ValueError: nothing divides this dataset",
        "divided twice": "ValueError: this dataset is divided among 2 ranks",
        "skipped": "use hr.accelerate.prepare",
        "skipped without a length": "finds the place only in the first epoch",
    }.items():
        assert all(words in " ".join(rank[case]) for rank in (first, second)), case
    assert (first["short steps"], second["short steps"]) == ([[[0, 1, 2]]], [[[3, 4]]])
    assert not first.get("short batch")
    assert "reads a batch ahead" in first["read ahead"][0]
    assert "hr.lightning.RankStates" in second["no callback"][0]


def test_accelerates_own_count_of_epochs_undoes_no_state_and_repeats_no_epoch(results):
    assert results["mistakes"][0]["first batches"] == [order(1)[4:8], order(2)[:4]]


@pytest.mark.parametrize("case", CASES)
def test_on_two_ranks(results, case):
    """The cases of support/torch_cases.py, which share one launch."""
    for rank in results["run_all"]:
        assert rank.get(case) == ["passed"], "".join(rank.get(case, ["an earlier case failed"]))
