"""What a local file gives back when it is dropped without being closed."""

import os
import sys
import warnings

import pytest

from headrace._core.storage import local
from headrace._core.storage.whole_files import local_copy


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    return str(tmp_path / "file")


@pytest.mark.parametrize("let_go", [list.clear, lambda _: local._descriptors.clear()])
def test_a_descriptor_closes_without_running_code_that_could_swallow_ctrl_c(path, let_go):
    held, called = [local.LocalFile(path)], []
    number = local._descriptors[id(held[0])].fileno()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_filename))
        let_go(held)
        sys.setprofile(None)
    assert local.__file__ not in called
    assert warned == []
    with pytest.raises(OSError):
        os.fstat(number)


def test_a_dropped_copy_is_removed(path):
    copy = local_copy(local.LocalFile(path))
    place = copy.path
    assert copy.read(0, 99) == b"content"
    del copy
    assert not os.path.exists(place)
