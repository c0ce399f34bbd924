"""The pre-training example, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt_pretrain.py"


@pytest.mark.timeout(420)
def test_a_killed_run_resumes_on_other_ranks_and_with_other_weights():
    result = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr

    pattern = r"(\d) ranks took steps (\d+) to (\d+), with a loss from ([\d.]+) to ([\d.]+)(.*)"
    runs = re.findall(pattern, result.stdout)
    assert [run[:3] for run in runs] == [("2", "1", "7"), ("4", "6", "10"), ("2", "11", "20")]
    assert "SIGKILL" in runs[0][5]
    assert float(runs[2][3]) < float(runs[0][3]) - 1  # The model was restored too.
    assert "22 of 22 global batches equal" in result.stdout
    assert int(re.search(r"show from step (\d+)", result.stdout)[1]) > 10
