"""Windows and groups."""

import pytest
from support import (
    RowError,
    fail_on,
    stream,
    values,
)

from headrace import Dataset


def test_an_error_takes_no_place_in_a_window_or_a_group():
    rows = stream(6).map(fail_on(1))
    windows = rows.window(2).flat_map(lambda window: window.batch(9))
    assert values(windows) == [RowError, [0, 2], [3, 4], [5]]
    groups = rows.group_by_window(lambda x: x % 2, lambda _, group: group.batch(9), 2)
    assert values(groups) == [RowError, [0, 2], [3, 5], [4]]
    assert values(rows.batch(1).rebatch([1, 3])) == [[0], RowError, [2, 3, 4], [5]]


@pytest.mark.timeout(20)
def test_the_gap_between_windows_is_not_read():
    windows = Dataset.range(10**15).window(2, 4 * 10**14).flat_map(lambda rows: rows)
    assert values(windows) == [n * 4 * 10**14 + i for n in range(3) for i in range(2)]


def test_windows_cannot_go_into_a_cache_file(tmp_path):
    with pytest.raises((TypeError, ValueError), match="Dataset"):
        list(Dataset.range(4).window(2).cache(tmp_path / "cache"))
