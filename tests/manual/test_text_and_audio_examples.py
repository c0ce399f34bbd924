"""The text and keyword examples learn, in a process that cannot import TensorFlow."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("script", ["keras_text_classification.py", "keras_keyword_spotting.py"])
def test_the_example_learns(script, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError(name='tensorflow')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONPATH": path}
    command = [sys.executable, EXAMPLES / script]
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=170)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Validation accuracy ([\d.]+)%", result.stdout)[1]) > 90
