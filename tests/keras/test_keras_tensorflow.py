"""to_keras on the TensorFlow back end, in the benchmarks' environment, which has TensorFlow."""

import os
import subprocess

import pytest
from support import TESTS

PYTHON = TESTS.parent / ".venv-bench" / "bin" / "python"
FINDS_TENSORFLOW = "import importlib.util as u, sys; sys.exit(not u.find_spec('tensorflow'))"


def test_fit_evaluate_predict_and_resume_on_tensorflow(tmp_path):
    if not PYTHON.exists() or subprocess.run([PYTHON, "-c", FINDS_TENSORFLOW]).returncode:
        pytest.skip("needs TensorFlow in .venv-bench, which `make bench` sets up")
    command = [PYTHON, "-m", "support.keras_on_tensorflow", tmp_path]
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
