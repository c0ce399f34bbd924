"""The two subsets of a folder are disjoint, and have all classes."""

import itertools

import pytest

import headrace as hr


@pytest.fixture
def load(tmp_path):
    for label, number in itertools.product("ab", range(15)):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{number:02}.txt").write_text(f"{label}{number}")
    return lambda **options: hr.text_dataset_from_directory(
        tmp_path, batch_size=None, validation_split=0.3, verbose=False, **options
    )


@pytest.mark.parametrize("shuffles", list(itertools.product([True, False], repeat=2)))
def test_the_seed_alone_decides_the_subsets(load, shuffles):
    parts = [
        load(subset=subset, shuffle=shuffle, seed=1)
        for subset, shuffle in zip(("training", "validation"), shuffles, strict=True)
    ]
    assert len({text for part in parts for text, _ in part}) == 30
    for part, shuffle in zip(parts, shuffles, strict=True):
        assert {label for _, label in part} == {0, 1}
        assert shuffle or part.file_paths == sorted(part.file_paths)


@pytest.mark.parametrize("subset", ["training", "validation", "both"])
def test_a_split_without_a_seed_is_refused(load, subset):
    with pytest.raises(ValueError, match="needs a seed, also with shuffle=False"):
        load(subset=subset, shuffle=False)


def test_both_subsets_of_unlabelled_files_are_cut_in_order(load):
    first, second = load(subset="both", shuffle=False, labels=None)
    assert max(first.file_paths) < min(second.file_paths)
