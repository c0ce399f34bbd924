"""What version 0.2 stored must keep working. Fix the code, never the records."""

import json
import shutil

import numpy as np
import pytest
from golden import additions
from golden.released.state_keys import element, to_save, to_snapshot
from support import restored, values, with_optimizer

import headrace as hr
import headrace.tensorflow as tf

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors dropped")


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", additions.PIPELINES)
def test_a_stored_state_restores(name, optimize):
    record, (make, _) = additions.read_states()[name], additions.PIPELINES[name]
    with restored(with_optimizer(make(), optimize), record["state"]) as iterator:
        assert additions.following(iterator) == record["following"]


def test_a_stored_state_refuses_other_values_in_an_array():
    rows = hr.Dataset.from_tensor_slices(np.arange(20)[::-1]).shuffle(5, seed=2)
    with pytest.raises(hr.CheckpointError):
        restored(rows, additions.read_states()["contents"]["state"])


def test_an_unfinished_save_goes_on(tmp_path):
    want, seen = values(to_save(element)), []
    folder = shutil.copytree(additions.UNFINISHED, tmp_path / "saved")
    additions.save(lambda n: seen.append(n) or element(n), folder)
    assert values(hr.Dataset.load(folder)) == want
    assert want[0]["id"] not in seen


def test_a_snapshot_is_read_without_its_input(tmp_path):
    folder = shutil.copytree(additions.SNAPSHOT, tmp_path / "snapshot")
    assert values(additions.snapshot(lambda _: 1 / 0, folder)) == values(to_snapshot(element))


def test_a_checkpoint_of_the_tensorflow_module_restores():
    checkpoint = additions.tensorflow_checkpoint()
    checkpoint.restore(tf.train.latest_checkpoint(additions.CHECKPOINTS)).assert_consumed()
    following = json.loads((additions.CHECKPOINTS / "following.json").read_text())
    assert additions.tensorflow_steps(checkpoint, len(following)) == following
