"""Cases recorded from TensorFlow. A group joins GROUPS when its features exist."""

import json
import re
import subprocess
import sys

import pytest
from support import TESTS

GROUPS = ["core", "csv", "nested", "text", "tfrecord", "pool", "columns"]
FOLDER = TESTS / "conformance"
ZERO_FILLED = ["csv/make-infer-gaps", "csv/make-na-value"]
# TensorFlow refuses a header that repeats a name. headrace reads it, under pandas's names.
# It fills missing numbers with 0. headrace gives NaN.
DEPARTURES = {"csv": [*ZERO_FILLED, "csv/make-duplicate-names-error"]}


def run_cases(path, *options):
    # In a process of its own, because the runner takes over SIGALRM and faulthandler.
    command = [sys.executable, FOLDER / "check.py", path, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("group", GROUPS)
def test_group_matches_tensorflow(group):
    result = run_cases(FOLDER / "public.jsonl", "--group", group)
    failed = re.findall(r"^FAIL (\S+):", result.stdout, re.MULTILINE)
    expected = DEPARTURES.get(group, [])
    assert (failed, result.returncode) == (expected, bool(expected)), result.stdout + result.stderr


def test_gaps_are_zeros_in_headrace_tensorflow(tmp_path):
    cases = map(json.loads, (FOLDER / "public.jsonl").read_text("utf-8").splitlines())
    module = "__import__('headrace.tensorflow').tensorflow.data.experimental"
    with (tmp_path / "cases.jsonl").open("w") as file:
        for case in (case for case in cases if case["id"] in ZERO_FILLED):
            batches = module + case["expr"].removeprefix("hr") + ".as_numpy_iterator()"
            expr = f"hr.Dataset.from_tensors(next({batches}))"
            print(json.dumps(case | {"expr": expr}), file=file)
    result = run_cases(tmp_path / "cases.jsonl", "-v")
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(name in result.stdout for name in ZERO_FILLED)


def test_runner_notices_a_wrong_dtype(tmp_path):
    case = {
        "id": "wrong",
        "group": "core",
        "expr": "hr.Dataset.range(1)",
        "compare": "exact",
        "expected": {"elements": [{"dtype": "int32", "shape": [], "values": [0]}]},
    }
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    result = run_cases(tmp_path / "cases.jsonl")
    assert result.returncode == 1
    assert 'expected "int32", got "int64"' in result.stdout
