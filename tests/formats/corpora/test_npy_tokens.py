"""Tokens that `np.save` wrote: the header is no part of them."""

import gzip

import numpy as np
import pytest
from support import values

import headrace as hr

WINDOWS = np.arange(24).reshape(6, 4).tolist()


@pytest.mark.parametrize("dtype", ["uint16", "int32", "int64"])
@pytest.mark.parametrize("shape", [(24,), (6, 4)])
def test_the_header_gives_the_dtype_and_the_start(tmp_path, dtype, shape):
    path, packed = tmp_path / "a.npy", tmp_path / "a.npy.gz"
    np.save(path, np.arange(24, dtype=dtype).reshape(shape))
    packed.write_bytes(gzip.compress(path.read_bytes()))
    for rows in hr.TokenDataset(path, 4), hr.TokenDataset([path], 4, dtype=dtype):
        assert values(rows) == WINDOWS and rows.at(5).dtype == dtype
    assert values(hr.TokenDataset(packed, 4)) == WINDOWS


def test_a_raw_file_may_have_the_suffix(tmp_path):
    np.arange(24, dtype="uint16").tofile(tmp_path / "a.npy")
    assert values(hr.TokenDataset(tmp_path / "a.npy", 4, dtype="uint16")) == WINDOWS


@pytest.mark.parametrize(
    ("array", "kept_bytes", "message"),
    [
        (np.ones(8, "int32"), None, "holds int32, as its .npy header says, but dtype is uint16"),
        (np.ones(8, ">u2"), None, "little-endian"),
        (np.ones((4, 2), "uint16", order="F"), None, "Fortran order"),
        (np.array([[1], [2, 3]], object), None, "holds object"),
        (np.ones(8, "uint16"), -2, "its .npy header says that it has 144 bytes"),
        (np.ones(8, "uint16"), 40, "damaged .npy header"),
    ],
)
def test_other_arrays_and_cut_files_are_errors(tmp_path, array, kept_bytes, message):
    path = tmp_path / "a.npy"
    np.save(path, array)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(hr.DataError, match=message):
        list(hr.TokenDataset(path, 4, dtype="uint16"))


def test_files_too_short_for_one_window_are_refused(tmp_path):
    np.save(tmp_path / "short.npy", np.arange(7, dtype=np.uint16))
    with pytest.raises(ValueError, match="no file holds length=8 tokens; lower length"):
        hr.TokenDataset(tmp_path / "short.npy", 8)
