"""The pre-training example, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt_pretrain.py"


@pytest.mark.timeout(420)
def test_a_killed_run_grows_on_other_ranks_and_skips_a_step():
    result = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr

    pattern = r"(\d) ranks took steps (\d+) to (\d+), with a loss from ([\d.]+) to ([\d.]+)(.*)"
    runs = re.findall(pattern, result.stdout)
    assert [run[:3] for run in runs] == [("2", "1", "7"), ("4", "6", "12"), ("2", "11", "20")]
    assert ["SIGKILL" in run[5] for run in runs] == [True, True, False]
    assert float(runs[2][3]) < float(runs[0][3]) - 1  # The model was restored too.
    assert re.search(r"Step 12 held .*\n  row \d+ of \w+-\d.jsonl.zst", result.stdout)
    assert f"None of {5 * 4 * 16 + 16 * 8 * 32} tokens was lost or repeated" in result.stdout
    shares = [int(share) for share in re.findall(r"(\d+)% of the tokens", result.stdout)]
    assert shares == pytest.approx([50, 30, 20], abs=6)
