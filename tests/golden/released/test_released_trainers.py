"""Released checkpoints resume as the unbroken run went on. Fix the code, never the checkpoints."""

import shutil

import pytest
from golden.released import records
from golden.released.trainers import CHECKPOINT, CHECKPOINTS, RUNS, SAVED_AFTER

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_checkpoint_resumes(name, tmp_path, monkeypatch):
    (run, batches), unbroken = RUNS[name], records.read("trainers")[name]
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(CHECKPOINTS / f"{name}.zip", CHECKPOINT)
    rows, weight = run(batches(), resume=True)
    assert rows == unbroken["rows"][SAVED_AFTER:]
    assert weight == pytest.approx(unbroken["weight"], rel=1e-4)
