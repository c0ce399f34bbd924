"""Stored states, orders and cache files must keep working. Fix the code, never the records."""

import ast
import shutil
from collections import Counter

import pytest
from golden.pipelines import PIPELINES, SAVED_AFTER, cached, cached_element
from golden.write import CACHE, DIGESTED_CACHE, read_records, shown
from support import assert_same, restored, with_optimizer

from headrace import Dataset
from headrace._core.ops.caching import cache_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Records of a wrong result, which has been corrected. Their states must load, and lose no row.
CORRECTED = [name for name in PIPELINES if name.startswith("partitions-") and "pad" not in name]
# Those of one among so many ranks, where rows may have moved to another rank.
CORRECTED_RANKS = {
    "shard_batches": 3,
    "shard_batches-files-errors": 2,
    "files-global_shuffle-shard_batches": 2,
}
UNCHANGED = [name for name in PIPELINES if name not in [*CORRECTED, *CORRECTED_RANKS]]


def rows_in(outcomes):
    """The ids in shown batches. In a tuple they come first."""

    def ids(value):
        if isinstance(value, tuple):
            return ids(value[0])
        if isinstance(value, dict):
            return ids(list(value.values()))
        return {i for item in value for i in ids(item)} if isinstance(value, list) else {value}

    return ids([ast.literal_eval(text) for text in outcomes if not text.startswith("<class")])


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CORRECTED)
def test_a_stored_state_of_a_corrected_order_loses_no_row(name, optimize):
    record, dataset = read_records()[name], with_optimizer(PIPELINES[name](), optimize)
    second = record["epochs"][1]
    got = shown(restored(dataset, record["state"]))
    assert rows_in(second) <= rows_in(second[:SAVED_AFTER] + got)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", CORRECTED_RANKS)
def test_a_stored_state_of_corrected_ranks_loses_no_row(name, optimize, monkeypatch):
    record, shard_batches = read_records()[name], Dataset.shard_batches

    def rest(ranks, rank):
        monkeypatch.setattr(Dataset, "shard_batches", lambda d, *_: shard_batches(d, ranks, rank))
        return shown(restored(with_optimizer(PIPELINES[name](), optimize), record["state"]))

    def counted(steps):
        return Counter(row for step in steps for row in ast.literal_eval(step))

    each = [rest(CORRECTED_RANKS[name], rank) for rank in range(CORRECTED_RANKS[name])]
    stored = record["epochs"][1][SAVED_AFTER:]
    assert {len(steps) for steps in each} == {len(stored)}
    assert any(steps[0] == stored[0] for steps in each)
    assert sum(map(counted, each), Counter()) == counted(rest(1, 0)) >= counted(stored)


@pytest.mark.parametrize("name", [name for name in UNCHANGED if name != "unseeded"])
def test_a_seed_gives_the_stored_order(name):
    dataset = PIPELINES[name]()
    assert [shown(dataset) for _ in range(3)] == read_records()[name]["epochs"]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", UNCHANGED)
def test_a_stored_state_restores(name, optimize):
    record, dataset = read_records()[name], with_optimizer(PIPELINES[name](), optimize)
    _, second, third = record["epochs"]
    assert shown(restored(dataset, record["state"])) == second[SAVED_AFTER:]
    assert shown(dataset) == third


def test_a_stored_cache_file_is_read_without_its_input(tmp_path):
    dataset = cached(shutil.copy(CACHE, tmp_path), function=lambda _: 1 / 0)
    assert_same(list(dataset), list(Dataset.range(4).map(cached_element)))


def test_a_stored_cache_file_with_a_digest_is_read_without_its_input(tmp_path, monkeypatch):
    """The file pins the layout. No release had its digest; `test_digests.py` pins those."""
    digest = DIGESTED_CACHE.read_bytes()[20:36]
    monkeypatch.setattr(cache_file, "provenance", lambda *_: digest.hex())
    dataset = cached(shutil.copy(DIGESTED_CACHE, tmp_path), lambda _: 1 / 0, version="golden")
    assert_same(list(dataset), list(Dataset.range(4).map(cached_element)))
