"""A release must find the rows that the one before stored. Fix the code, never the digests.

A new field that decides no row belongs among the idle ones in `ops/caching/provenance.py`.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from golden.pipelines import CORPUS, PIPELINES

import headrace as hr
from headrace import Dataset
from headrace._core.ops.caching import named_files, provenance
from headrace._core.storage.files import Version

HERE = Path(__file__).parent
DIGESTS = json.loads((HERE / "digests.json").read_text())

# Their functions are ours or built in, so their digests are the same on every version of Python.
WITH_FUNCTIONS = {
    "built in": lambda: Dataset.range(9).map(abs).filter(bool),
    "a reader": lambda: Dataset.list_files(CORPUS / "plain*", seed=1).flat_map(hr.JsonLinesDataset),
    "a method": lambda: Dataset.from_tensors(np.eye(2)).flat_map(Dataset.from_tensor_slices),
    "a function": lambda: Dataset.from_tensor_slices(["a"]).map(hr.io.read_file),
    "a layer": lambda: Dataset.range(9).map(hr.layers.Hashing(5)),
}


@pytest.fixture(autouse=True)
def as_if_in_one_place_and_time(monkeypatch):
    unsigned, root = named_files.unsigned, str(HERE)
    monkeypatch.setattr(named_files, "unsigned", lambda text: unsigned(text).replace(root, ""))
    monkeypatch.setattr(
        named_files, "local_version", lambda path: os.path.isfile(path) and os.path.getsize(path)
    )
    monkeypatch.setattr(provenance, "_IDLE_TYPES", (*provenance._IDLE_TYPES, Version))


def digest(name):
    if name in WITH_FUNCTIONS:
        return provenance.provenance(WITH_FUNCTIONS[name]()._plan, None)
    return provenance.provenance(PIPELINES[name]()._plan, "1")  # It stands for the functions.


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_digests_are_those_of_the_release():
    assert {name: digest(name) for name in DIGESTS} == DIGESTS
