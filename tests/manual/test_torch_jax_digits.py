"""The digits examples, run as a user runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("script", ["digits_torch.py", "digits_jax.py"])
def test_a_killed_run_resumes_to_the_same_weights(script):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    command = [sys.executable, EXAMPLES / script]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=170)
    assert result.returncode == 0, result.stderr

    steps_per_epoch = int(re.search(r"epochs of (\d+) steps", result.stdout)[1])
    killed = int(re.search(r"to (\d+), then got SIGKILL", result.stdout)[1])
    starts = [int(step) for step in re.findall(r"took steps (\d+)", result.stdout)]
    saved = starts[2] - 1
    assert steps_per_epoch < saved < killed
    assert saved % steps_per_epoch != 0

    first, second = re.findall(r"weights (\w{16})  test accuracy ([\d.]+)%", result.stdout)
    assert first == second
    assert float(first[1]) > 85
