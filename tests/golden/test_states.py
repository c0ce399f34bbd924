"""Stored states, orders and cache files must keep working. Fix the code, never the records."""

import shutil

import pytest
from golden.pipelines import PIPELINES, SAVED_AFTER, cached, cached_element
from golden.write import CACHE, read_records, shown
from support import assert_same, restored, with_optimizer

from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", [name for name in PIPELINES if name != "unseeded"])
def test_a_seed_gives_the_stored_order(name):
    dataset = PIPELINES[name]()
    assert [shown(dataset) for _ in range(3)] == read_records()[name]["epochs"]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_stored_state_restores(name, optimize):
    record, dataset = read_records()[name], with_optimizer(PIPELINES[name](), optimize)
    _, second, third = record["epochs"]
    assert shown(restored(dataset, record["state"])) == second[SAVED_AFTER:]
    assert shown(dataset) == third


def test_a_stored_cache_file_is_read_without_its_input(tmp_path):
    dataset = cached(shutil.copy(CACHE, tmp_path), function=lambda _: 1 / 0)
    assert_same(list(dataset), list(Dataset.range(4).map(cached_element)))
