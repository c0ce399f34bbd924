"""Each key of a released state keeps its effect. Fix the code, never the records."""

import itertools
import shutil
from pathlib import Path

import pytest
from golden.released import records, state_keys
from golden.released.state_keys import PIPELINES, SAVED_AFTER, element, shown
from support import restored, saved, values, with_optimizer

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:save starts again")

RECORDS = records.read("state_keys")


@pytest.fixture(autouse=True)
def in_copy_of_data():
    with state_keys.in_copy_of_data():
        yield


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_state_restores_and_can_be_saved_again(name, optimize):
    state, rest = RECORDS[name]["state"], RECORDS[name]["rest"]
    with restored(with_optimizer(PIPELINES[name](), optimize), state) as iterator:
        first = shown(itertools.islice(iterator, 1))
        again = saved(iterator)
        assert first + shown(iterator) == rest
    assert shown(restored(PIPELINES[name](), again)) == rest[1:]


@pytest.mark.parametrize("name", ["cp1252", "cp1252-after-ascii"])
def test_a_guessed_encoding_gave_the_right_text(name):
    with restored(PIPELINES[name](), RECORDS[name]["state"]) as iterator:
        assert values(iterator)[-1] == (29, "café à 5 €")


@pytest.mark.parametrize(
    ("name", "path", "other"),
    [
        ("files", "whole-1.txt.gz", "whole-7.txt.gz"),
        ("files-by-position", "plain-1.txt", "plain-0.txt"),
        ("file sizes", "tokens.bin", "other.bin"),
    ],
)
def test_a_changed_file_is_noticed(name, path, other):
    Path(path).write_bytes(Path(other).read_bytes())
    with pytest.raises(hr.CheckpointError):
        list(restored(PIPELINES[name](), RECORDS[name]["state"]))


def test_a_chain_may_nest_in_another_way():
    rows = state_keys.chained(between=lambda rows: rows)
    assert shown(restored(rows, RECORDS["flat"]["state"])) == RECORDS["flat"]["rest"]


def test_the_last_take_of_a_long_pipeline_may_change():
    with iter(state_keys.long_chain(50)) as iterator:
        iterator.load_state_dict(RECORDS["last"]["state"], strict=False)
        assert values(iterator) == values(state_keys.long_chain(50))[SAVED_AFTER:]


def test_a_mixture_takes_a_new_stage():
    rows = state_keys.mixture((30, {"a": 1, "c": 1}))
    assert values(restored(rows, RECORDS["outline"]["state"])) == values(rows)[SAVED_AFTER:]


def test_a_mixture_refuses_a_stage_that_a_buffer_has_reached():
    rows = state_keys.mixture((SAVED_AFTER + 2, {"a": 1, "c": 1})).shuffle(8, seed=6)
    with pytest.raises(hr.CheckpointError, match="stage"):
        restored(rows, RECORDS["reached"]["state"])


def test_an_unfinished_save_goes_on():
    want, seen = values(state_keys.to_save(element)), []
    shutil.copytree(state_keys.UNFINISHED, "saved")
    state_keys.to_save(lambda n: seen.append(n) or element(n)).save("saved", "ZSTD")
    assert values(hr.Dataset.load("saved")) == want
    assert want[0]["id"] not in seen


def test_a_snapshot_is_read_without_its_input():
    shutil.copytree(state_keys.SNAPSHOT, "snapshot")
    rows = state_keys.to_snapshot(lambda _: 1 / 0).snapshot("snapshot")
    assert values(rows) == values(state_keys.to_snapshot(element))
