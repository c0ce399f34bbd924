"""`Dataset.at`."""

import pytest
from support import RowError, fail_on, stream, values

import headrace as hr
from headrace import Dataset


@pytest.mark.parametrize("source", [Dataset.range, stream])
def test_at_gives_an_element_of_any_epoch_and_uses_none_up(source):
    dataset = source(9).shuffle(4, seed=1).prefetch(1)
    looked = [[dataset.at(index, epoch=epoch) for index in range(9)] for epoch in range(2)]
    assert looked == [values(dataset), values(dataset)]
    with pytest.raises(IndexError, match="has 9 elements"):
        dataset.at(9)


def test_at_computes_only_its_element(tmp_path):
    (path := tmp_path / "lines").write_text("".join(f"{n}\n" for n in range(3000)))
    for rows in Dataset.range(3000), hr.TextLineDataset(path):
        calls = []
        dataset = rows.map(lambda x, calls=calls: calls.append(x) or int(x), 2).shuffle(99, seed=0)
        assert dataset.at(2500) == int(*calls) == values(dataset)[2500]


def test_at_counts_from_the_end_and_raises_a_failed_element():
    assert Dataset.range(5).at(-1) == 4
    with pytest.raises(IndexError):
        Dataset.range(5).at(-6)
    with pytest.raises(ValueError, match="index must not be negative"):
        stream(5).at(-1)
    with pytest.raises(RowError):
        Dataset.range(5).map(fail_on(2)).at(2)
