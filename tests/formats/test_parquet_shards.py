"""Shards whose writers saw different values, INT96 times, and reading by position."""

import datetime
import itertools
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error")
END, NOW = datetime.datetime(9999, 12, 31), datetime.datetime(2024, 5, 6, 7, 8, 9)


def written(folder, tables, **arguments):
    paths = [folder / f"{number}.parquet" for number in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        pq.write_table(pa.table(table), path, **arguments)
    return paths


def listed(value):
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    if isinstance(value, hr.Ragged):
        return [listed(value[row]) for row in range(len(value))]
    return np.asarray(value).tolist()


@pytest.mark.parametrize(
    ("cells", "default", "expected"),
    [
        ([None, "a"], "", ["", "a"]),
        ([None, [], [2**60]], 0, [[], [], [2**60]]),
        ([[], [[]], [["a"]]], "", [[], [[]], [["a"]]]),
        ([[], [{"k": 1}]], 0, [{"k": []}, {"k": [1]}]),
        ([{"a": None, "b": 1}, {"a": [2], "b": None}], 0, [{"a": [], "b": 1}, {"a": [2], "b": 0}]),
    ],
)
def test_a_shard_without_values_has_no_say_in_the_type(tmp_path, cells, default, expected):
    paths, specs = written(tmp_path, [{"x": [cell]} for cell in cells]), []
    for order in itertools.permutations(range(len(cells))):
        rows = hr.ParquetDataset([paths[n] for n in order], column_defaults={"x": default})
        assert [listed(row["x"]) for row in rows] == [expected[n] for n in order]
        assert len(list(rows.global_shuffle(seed=0).batch(9))) == 1
        specs.append(rows.element_spec)
    assert specs == specs[:1] * len(specs)


def test_a_column_that_pandas_filled_with_nan_has_no_say_either(tmp_path):
    frames = [pd.DataFrame({"x": [cell] * 2}) for cell in [np.nan, None, "a", 0.5]]
    *paths, floats = written(tmp_path, frames)
    for order in itertools.permutations(paths):
        rows = hr.ParquetDataset(order, column_defaults={"x": "?"})
        assert sorted(row["x"] for row in rows) == [*"????aa"]
    with pytest.raises(hr.DataError, match="has the column 'x' as double"):
        list(hr.ParquetDataset([paths[2], floats]))


def test_an_index_that_only_some_shards_store_is_left_out_unless_it_has_a_name(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 4]})
    tables = [frame.iloc[[0, 1, 3]], frame.iloc[[3, 0, 1]], frame]
    paths = written(tmp_path, tables)
    for order in itertools.permutations(paths):
        [batch] = hr.ParquetDataset(order).batch(99)
        assert (list(batch), len(batch["x"])) == (["x"], 10)
    assert list(hr.ParquetDataset(paths[:2]).element_spec) == ["x", "__index_level_0__"]
    for order in itertools.permutations(
        written(tmp_path, [t.rename_axis("id") for t in tables[::2]])
    ):
        rows = [(row["id"], row["x"]) for row in hr.ParquetDataset(order)]
        assert sorted(rows) == sorted((n, n + 1) for n in [0, 1, 3, 0, 1, 2, 3])


def int96(folder, *tables):
    return written(folder, tables, use_deprecated_int96_timestamps=True, store_schema=False)


def test_int96_times_beyond_nanoseconds_come_in_microseconds(tmp_path):
    paths = int96(tmp_path, *({"t": [t], "l": [[NOW, t]], "near": [NOW]} for t in [NOW, END]))
    for order, times in [(paths, [NOW, END]), (paths[::-1], [END, NOW])]:
        [batch] = hr.ParquetDataset(order).batch(2)
        assert batch["t"].tolist() == times
        assert listed(batch["l"]) == [[NOW, time] for time in times]
        assert batch["near"].dtype == "M8[ns]"
        assert [row["t"] for row in hr.ParquetDataset(order, as_python=True)] == times


@pytest.mark.parametrize("cell", [lambda time: time, lambda time: [time]])
def test_such_a_time_beyond_the_sample_is_one_error_with_a_remedy(tmp_path, monkeypatch, cell):
    monkeypatch.setattr("headrace._core.formats.parquet.model._TIME_ROWS", 1)
    paths = int96(tmp_path, {"t": [cell(NOW)]}, {"t": [cell(NOW), cell(END), cell(NOW)]})
    rows = iter(hr.ParquetDataset([*paths, paths[0]]).skip(2))
    with pytest.raises(hr.DataError, match=r"row 1, column 't'.*np.datetime64\('NaT', 'us'\)"):
        next(rows)
    assert len(list(rows)) == 2
    rows = hr.ParquetDataset(paths, column_defaults={"t": np.datetime64("NaT", "us")})
    assert [listed(row["t"]) for row in rows] == list(map(cell, [NOW, NOW, END, NOW]))


def test_decoding_the_same_groups_again_and_again_warns_once(tmp_path):
    paths = written(tmp_path, [{"x": np.arange(400_000)}], row_group_size=20_000)
    rows, small = hr.ParquetDataset(paths), hr.Options(memory_budget=4 << 20)

    def total(shuffled):
        return sum(int(batch["x"].sum()) for batch in shuffled)

    expected = total(rows.global_shuffle(seed=0).batch(256))
    with pytest.warns(UserWarning, match="decoded again and again.*block_shuffle") as caught:
        assert total(rows.global_shuffle(seed=0).batch(256).with_options(small)) == expected
    assert len(caught) == 1
    blocks = hr.ParquetDataset(paths).block_shuffle(20_000, 2, seed=0)
    assert total(blocks.repeat(3).batch(256).with_options(small)) == 3 * expected


def test_damage_to_a_footer_from_pandas_never_ends_the_process(tmp_path):
    frame = pd.DataFrame({"x": [np.nan] * 2, "t": [END] * 2, "l": [[]] * 2}, index=[3, 1])
    good, bad = tmp_path / "good.parquet", tmp_path / "bad.parquet"
    pq.write_table(pa.table(frame), good, use_deprecated_int96_timestamps=True)
    whole = good.read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for place in range(footer, footer + 120):
        bad.write_bytes(whole[:place] + b"\0" + whole[place + 1 :])
        with warnings.catch_warnings(action="ignore"):
            rows = hr.ParquetDataset([bad, good]).ignore_errors()
            assert len(list(rows)) <= 4
