"""list_files."""

import pytest
from support import assert_same, values

from headrace import Dataset


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{i:02}.txt" for i in range(20)]
    for path in paths:
        path.touch()
    return list(map(str, paths))


def test_list_files_takes_paths_globs_and_lists(files, tmp_path):
    assert_same(list(Dataset.list_files(tmp_path / "*.txt", shuffle=False)), files)
    patterns = [tmp_path / "1?.txt", files[0]]
    assert values(Dataset.list_files(patterns, shuffle=False)) == files[:1] + files[10:]


def test_list_files_reshuffles_by_default(files, tmp_path):
    dataset = Dataset.list_files(tmp_path / "*.txt", seed=1)
    first, second = values(dataset), values(dataset)
    assert sorted(first) == sorted(second) == files != first != second
    assert values(Dataset.list_files(tmp_path / "*.txt", seed=1)) == first


def test_list_files_names_a_pattern_without_matches(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\*\.png"):
        Dataset.list_files(tmp_path / "*.png")
