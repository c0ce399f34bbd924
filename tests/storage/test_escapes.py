"""Escape codes in a file's name never reach a terminal."""

import pytest
from support.records import stored

import headrace as hr


def test_errors_and_warnings(tmp_path):
    dataset = hr.TextLineDataset(stored(tmp_path / "a\x1b[2J.txt", b"1\n\xff\n"))
    with pytest.raises(hr.DataError) as caught:
        list(dataset)
    with pytest.warns(UserWarning) as warned:
        list(dataset.ignore_errors(log_warning=True))
    assert "a\\x1b[2J" in str(caught.value)
    assert "\x1b" not in f"{warned[0].message} {dataset!r}"
