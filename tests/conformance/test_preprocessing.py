"""The text and number layers, hr.audio and the folder loaders against TensorFlow and Keras."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.preprocessing_cases import CASES, plain

import headrace as hr

LINES = Path(__file__).with_name("preprocessing.jsonl").read_text().splitlines()
RECORDED = dict(map(json.loads, LINES[1:]))
LIB = SimpleNamespace(
    layers=hr.layers,
    audio=hr.audio,
    loaders=hr,
    Dataset=hr.Dataset,
    array=np.array,
    ragged=hr.Ragged.from_rows,
    sparse=hr.Sparse,
)


def assert_close(got, want):
    if isinstance(want, list):
        assert isinstance(got, list) and len(got) == len(want), (got, want)
        for ours, theirs in zip(got, want, strict=True):
            assert_close(ours, theirs)
    elif isinstance(want, dict) and want.get("dtype", "").startswith(("float", "complex")):
        assert (got["dtype"], got["shape"]) == (want["dtype"], want["shape"])
        np.testing.assert_allclose(got["values"], want["values"], rtol=2e-6, atol=1e-5)
    else:
        assert got == want


@pytest.mark.parametrize("name", CASES)
def test_gives_the_recorded_result(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_close(plain(CASES[name](LIB)), RECORDED[name])
