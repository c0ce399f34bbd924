"""assert_cardinality states a length, and a run checks it."""

import pytest
from support import stream, values

import headrace as hr


def test_assert_cardinality_gives_a_length_and_checks_it(tmp_path):
    assert len(stream(4).assert_cardinality(4).batch(3)) == 2
    for stated, delivered in (3, [0, 1, 2]), (5, [0, 1, 2, 3]), (-1, [0, 1, 2, 3]):
        assert values(stream(4).assert_cardinality(stated).ignore_errors()) == [
            *delivered,
            hr.DataError,
        ]
    (tmp_path / "lines").write_text("a\nb\n")
    with pytest.raises(hr.DataError, match="is 3, but its input has 2"):
        hr.TextLineDataset(tmp_path / "lines").assert_cardinality(3).global_shuffle()
