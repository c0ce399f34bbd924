"""Stored checkpoints of several ranks, and indexes, must keep working. Fix the code, never them."""

import json
import shutil

import pytest
from golden.pipelines import SAVED_AFTER, WEIGHTS, failing, pretraining
from golden.stored_files import AMENDED, INDEXED, INDEXES, STATES, copy_as_indexed
from golden.test_states import rows_in
from golden.write import read_records, shown
from support import values

import headrace as hr
from headrace._core.formats.records import RecordFormat

pytestmark = pytest.mark.filterwarnings("ignore:the 4 partitions", "error:the state has no")


def after_all_states(dataset, steps):
    with iter(dataset) as iterator:
        iterator.load_state_dict([json.loads(path.read_text()) for path in STATES])
        return values(iterator, steps)


def test_a_stored_state_file_restores():
    with iter(pretraining(2, 1)) as iterator:
        iterator.restore(STATES[1])
        rest = shown(next(iterator) for _ in range(7))
    recorded = read_records()["partitions-pretraining"]["epochs"][0]
    assert rows_in(recorded) <= rows_in(recorded[:SAVED_AFTER] + rest)


@pytest.mark.parametrize(("ranks", "rank"), [(1, 0), (4, 0), (4, 3)])
def test_stored_states_restore_on_other_ranks_with_a_new_stage(ranks, rank):
    stages = [(0, WEIGHTS), (200, {"plain": 1, "new": 3})]
    new = hr.Dataset.range(900, 940).map(int).repeat()
    whole = after_all_states(pretraining(1, 0, stages, new=new), 45)
    own = slice(4 // ranks * rank, 4 // ranks * (rank + 1))
    got = after_all_states(pretraining(ranks, rank, stages, new=new), 45)
    assert got == [batch[own] for batch in whole]
    assert any(token >= 900 for batch in got for row in batch for token in row)


def test_stored_states_refuse_a_stage_that_they_have_passed():
    with pytest.raises(hr.CheckpointError, match="begin the new stage at row"):
        after_all_states(pretraining(1, 0, [(0, WEIGHTS), (8, {"plain": 1})]), 1)


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
def test_a_stored_state_with_an_added_ignore_errors_restores():
    with iter(failing().ignore_errors()) as iterator:
        iterator.restore(AMENDED)
        assert values(iterator) == [8, 10, 11]


@pytest.mark.parametrize("path", INDEXED, ids=lambda path: path.name)
def test_a_stored_index_is_used(path, tmp_path, monkeypatch):
    rows = INDEXED[path](copy_as_indexed(path, tmp_path))
    shutil.copytree(INDEXES, tmp_path / ".headrace-index")
    monkeypatch.setattr(RecordFormat, "_scanned", None)
    assert sorted(shown(rows.global_shuffle(0))) == sorted(shown(rows))
