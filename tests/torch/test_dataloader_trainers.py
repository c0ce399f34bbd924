"""hr.torch.DataLoader in real runs on one and two ranks, killed and resumed."""

import pytest
from support.indexed_datasets import ROWS
from support.two_ranks import needs_fork, results_of

pytestmark = [needs_fork, pytest.mark.timeout(600)]

RUNS = [
    "plain_loop",
    "in_lightning",
    "in_lightning_by_epoch",
    "in_lightning_without_length",
    "in_accelerate",
    "in_trainer",
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("dataloader_runs", tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize("name", RUNS)
def test_a_killed_run_goes_on_with_the_same_rows_and_draws(results, name):
    for killed, resumed in results[name]["broken"]:
        joined = [before + after for before, after in zip(killed, resumed, strict=True)]
        assert joined == results[name]["unbroken"]


@pytest.mark.parametrize("name", RUNS)
def test_each_epoch_has_every_row_in_a_new_order_with_new_draws(results, name):
    ranks = [[row for batch in rank for row in batch] for rank in results[name]["unbroken"]]
    size = len(ranks[0]) // 3
    epochs = [
        tuple(row[0] for rows in ranks for row in rows[at : at + size])
        for at in range(0, 3 * size, size)
    ]
    assert len(set(epochs)) == 3 and all(set(epoch) == set(range(ROWS)) for epoch in epochs)
    assert len(epochs[0]) == ROWS + 2 * (name in ("in_accelerate", "in_trainer"))  # They fill up.
    draws = [value for rows in ranks for row in rows for value in row[1:]]
    assert len(set(draws)) == len(draws)
