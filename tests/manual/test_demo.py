"""The penguins examples, run as a user runs them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *arguments):
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_a_killed_run_resumes_to_the_same_weights():
    result = run(EXAMPLES / "penguins_resume.py")
    assert result.returncode == 0, result.stderr
    assert result.stderr == ""

    unbroken, killed, resumed = (
        [int(number) for number in found]
        for found in re.findall(r"process (\d+) took steps (\d+) to (\d+)", result.stdout)
    )
    steps_per_epoch = int(re.search(r"epochs of (\d+) steps", result.stdout)[1])
    saved_step = int(re.search(r"checkpoint is from step (\d+)", result.stdout)[1])
    assert len({unbroken[0], killed[0], resumed[0]}) == 3
    assert steps_per_epoch < saved_step < killed[2] < unbroken[2]
    assert saved_step % steps_per_epoch != 0
    assert killed[2] % steps_per_epoch != 0
    assert resumed[1:] == [saved_step + 1, unbroken[2]]

    first, second = re.findall(r"weights (\w{16})  test accuracy ([\d.]+)%", result.stdout)
    assert first == second
    assert float(first[1]) > 90


def test_the_demo_fails_when_the_data_position_is_not_restored(tmp_path):
    for script in EXAMPLES.glob("*.py"):
        shutil.copy(script, tmp_path)
    trainer = tmp_path / "penguins_train.py"
    trainer.write_text(trainer.read_text().replace("batches.load_state_dict(data_state)", "pass"))

    result = run(tmp_path / "penguins_resume.py")
    assert result.returncode == 1
    assert "The final weights differ" in result.stderr


def test_a_finished_run_has_nothing_left_to_do(tmp_path):
    checkpoint = tmp_path / "checkpoint.json"
    first = run(EXAMPLES / "penguins_train.py", checkpoint)
    assert first.returncode == 0, first.stderr
    saved = checkpoint.read_text()

    second = run(EXAMPLES / "penguins_train.py", checkpoint)
    assert second.stdout.startswith("Took 0 steps"), second.stderr
    assert checkpoint.read_text() == saved
