"""Dataset.from_arrow, and the conversion of Arrow's types that Parquet shares."""

import datetime as dt
import pickle
import sqlite3
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support import block_rows, outcomes, restored, run_python, saved, with_optimizer

import headrace as hr
from headrace._core.sources import arrow

from_arrow = hr.Dataset.from_arrow
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def as_python(value):
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    if isinstance(value, hr.Ragged):
        return [as_python(value[row]) for row in range(len(value))]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def column(dataset, name="x"):
    return [as_python(row[name]) for row in dataset]


INT = pa.int32()
LISTS = [[1, 2], [], [3]]
WORDS = ["a", "", "é, and too long to be inline"]
TYPES = [
    *[(kind, [1, 0, 100], str(kind)) for kind in (pa.int8(), pa.uint16(), pa.uint64())],
    (pa.float32(), [0.5, -1.0, 2.0], "float32"),
    (pa.bool_(), [True, False, True], "bool"),
    *[(kind, WORDS, str) for kind in (pa.string(), pa.large_string(), pa.string_view())],
    (pa.dictionary(pa.int8(), pa.string()), WORDS, str),
    *[(kind, [b"a\0", b"\xff\0", b"cd"], bytes) for kind in (pa.binary(2), pa.binary_view())],
    (pa.date32(), [dt.date(1969, 1, day) for day in (1, 2, 3)], "M8[D]"),
    (pa.timestamp("us"), [dt.datetime(2020, 1, 1, hour) for hour in (1, 2, 3)], "M8[us]"),
    (pa.duration("ms"), [dt.timedelta(n) for n in (1, -2, 3)], "m8[ms]"),
    (pa.list_(INT, 2), [[1, 2], [3, 4], [5, 6]], "int32"),
    *[(kind(INT), LISTS, "int32") for kind in (pa.list_, pa.large_list, pa.list_view)],
    (pa.list_(pa.string()), [WORDS, [], ["b"]], str),
    (pa.list_(pa.list_(INT)), [LISTS, [], [[4]]], "int32"),
    (pa.list_(pa.list_(INT, 2)), [[[1, 2], [3, 4]], [], [[5, 6]]], "int32"),
    (pa.list_(pa.list_(INT), 1), [[[1, 2]], [[]], [[3]]], "int32"),
]


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize(("kind", "cells", "dtype"), TYPES, ids=[str(t[0]) for t in TYPES])
def test_types_in_sliced_chunks(kind, cells, dtype, merge, monkeypatch):
    if not merge:
        monkeypatch.setattr(arrow, "MOST_BYTES_TO_MERGE", -1)
    chunks = [pa.array(cells * 4, kind)[3:], pa.array([], kind), pa.array(cells * 2, kind)]
    dataset = from_arrow(pa.table({"x": pa.chunked_array(chunks), "id": range(15)}))
    assert dataset.element_spec["x"].dtype == dtype
    assert column(dataset) == cells * 5
    batch = next(iter(dataset.shuffle(15, seed=1).batch(15)))
    assert sorted(batch["id"]) == list(range(15)) != batch["id"].tolist()
    assert as_python(batch["x"]) == [cells[row % 3] for row in batch["id"]]


def test_structs_maps_and_tensors():
    tensors = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    table = pa.table(
        {
            "point": [{"a": 1, "in": {"b": "x"}}, {"a": 2, "in": {"b": "y"}}],
            "boxes": [[{"w": 1}, {"w": 2}], []],
            "tags": pa.array([[], [("k", 1)], [("m", 2)]], pa.map_(pa.string(), INT))[1:],
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        }
    )
    batch = next(iter(from_arrow(table).batch(2)))
    assert isinstance(batch["boxes"]["w"], hr.Ragged)
    assert as_python(batch) == {
        "point": {"a": [1, 2], "in": {"b": ["x", "y"]}},
        "boxes": {"w": [[1, 2], []]},
        "tags": {"key": [["k"], ["m"]], "value": [[1], [2]]},
        "image": tensors.tolist(),
    }


def test_decimals():
    table = pa.table({"x": [Decimal("0.30"), Decimal("1.15")], "n": [Decimal(10**17 + 1)] * 2})
    assert column(from_arrow(table)) == [0.3, 1.15]
    assert column(from_arrow(table), "n") == [10**17 + 1] * 2
    assert column(from_arrow(table, column_defaults={"x": str})) == ["0.30", "1.15"]


@pytest.mark.parametrize(
    ("cells", "kind", "default", "chosen"),
    [
        ([1, None], INT, -1, [1, -1]),
        ([2**60, None], pa.int64(), -1, [2**60, -1]),
        ([True, None], pa.bool_(), True, [True, True]),
        (["a", None], pa.string(), "?", ["a", "?"]),
        (["a", None], pa.dictionary(INT, pa.string()), "?", ["a", "?"]),
        ([[1], None], pa.list_(INT), 9, [[1], []]),
        ([[1.0], None], pa.list_(pa.float32()), 9.0, [[1], []]),
        ([[1], [2, None]], pa.list_(INT), 9, [[1], [2, 9]]),
        ([[1, 2], None], pa.list_(INT, 2), 9, [[1, 2], [9, 9]]),
        ([{"a": 1}, None], None, 9, [{"a": 1}, {"a": 9}]),
    ],
)
def test_a_null_is_nan_or_empty_or_its_default_or_an_error(cells, kind, default, chosen):
    table = pa.table({"x": pa.array(cells, kind)})
    with block_rows(1):
        good, null = outcomes(from_arrow(table))
    assert as_python(good["x"]) == cells[0]
    if cells[0] == 1:
        assert np.isnan(null["x"]) and good["x"].dtype == null["x"].dtype
    elif cells[0] == "a" or (cells[1] is None and kind in (pa.list_(INT), pa.list_(pa.float32()))):
        assert len(null["x"]) == 0
    else:
        assert null.kind is hr.DataError and "column_defaults={'x'" in null.message
        with pytest.warns(UserWarning, match="dropped 1 of 2"):
            assert len(list(from_arrow(table).ignore_errors())) == 1
    assert column(from_arrow(table, column_defaults={"x": default})) == chosen
    good, bad = outcomes(from_arrow(table, column_defaults={"x": type(default)}))
    assert as_python(good["x"]) == cells[0]
    assert bad.kind is hr.DataError and "row 1, column 'x'" in bad.message


def test_nan_and_nat_mark_nulls_in_every_block():
    table = pa.table({"f": [1.0, None], "t": [dt.date(2020, 1, 1), None], "n": [1, None]})
    with block_rows(1):
        first, second = from_arrow(table, column_defaults={"n": float("nan")})
    assert first["n"].dtype == second["n"].dtype == np.float64
    assert np.isnan(second["f"]) and np.isnat(second["t"]) and np.isnan(second["n"])


def test_batches_are_the_callers_own():
    table = pa.table({"x": [1, 2], "l": [[1], [2]], "f": pa.array([[1], [2]], pa.list_(INT, 1))})
    dataset = from_arrow(table).batch(2)
    batch = next(iter(dataset))
    batch["x"][:] = batch["f"][:] = batch["l"].values[:] = 0
    assert as_python(next(iter(dataset))) == {"x": [1, 2], "l": [[1], [2]], "f": [[1], [2]]}


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({}, TypeError, "column 'span'.*columns="),
        ({"columns": ["agee"]}, ValueError, "did you mean 'age'"),
        ({"columns": "age"}, TypeError, "columns must be a list"),
        ({"columns": []}, ValueError, "columns must be distinct"),
        ({"columns": ["age"], "column_defaults": [0]}, TypeError, "dict by name"),
        ({"columns": ["age"], "column_defaults": {"b": 0}}, ValueError, "'b', which is no column"),
        ({"columns": ["age"], "column_defaults": {"age": "x"}}, ValueError, "does not fit"),
        ({"columns": ["age"], "column_defaults": {"age": 2**40}}, ValueError, "does not fit"),
        ({"columns": ["age"], "column_defaults": {"age": np.int8}}, ValueError, "does not fit"),
        ({"columns": ["age"], "column_defaults": {"age": None}}, TypeError, "one default"),
    ],
)
def test_bad_arguments(arguments, error, words):
    spans = pa.array([(1, 2, 3)], pa.month_day_nano_interval())
    with pytest.raises(error, match=words):
        from_arrow(pa.table({"age": pa.array([1], INT), "span": spans}), **arguments)


@pytest.mark.parametrize("source", [{"x": [1]}, None, pa.chunked_array([[1]])])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(TypeError, match=r"source.*pass an Arrow"):
        from_arrow(source)


def test_resume_and_pickle():
    table = pa.Table.from_batches(pa.table({"x": range(50)}).to_batches(7))
    dataset = from_arrow(table).shuffle(50, seed=3)
    iterator = iter(dataset)
    first = [next(iterator)["x"] for _ in range(20)]
    state = saved(iterator)
    rest = column(iterator)
    assert len(dataset) == 50 and sorted(first + rest) == list(range(50))
    assert column(restored(pickle.loads(pickle.dumps(dataset)), state)) == rest
    assert column(restored(with_optimizer(dataset, False), state)) == rest


def open_stream():
    return pa.table({"x": range(10)}).to_reader(3)


def test_a_stream_survives_a_look_but_not_a_second_epoch():
    dataset = from_arrow(open_stream())
    assert dataset.map(lambda row: row["x"]).element_spec == hr.TensorSpec((), np.int64)
    assert column(dataset) == list(range(10))
    with pytest.raises(ValueError, match="already read"):
        list(dataset.ignore_errors())


def test_a_function_opens_a_stream_for_each_epoch():
    assert column(from_arrow(open_stream).repeat(2)) == list(range(10)) * 2
    stream = open_stream()
    with pytest.raises(ValueError, match="already read"):
        list(from_arrow(lambda: stream).repeat(2))


def test_pandas():
    import pandas as pd

    frame = pd.DataFrame({"x": [3.0, None, 1.0], "c": pd.Categorical(list("aba")), 7: [1, "a", 2]})
    rows = from_arrow(frame.iloc[[2, 0]], columns=["x", "c"])
    assert list(map(as_python, rows)) == [{"x": 1.0, "c": "a"}, {"x": 3.0, "c": "a"}]
    with pytest.raises(TypeError, match="column '7'"):
        from_arrow(frame)


def test_polars():
    import polars as pl

    cells = {"id": list(range(9)), "s": WORDS * 3, "l": [WORDS, [], ["b"]] * 3, "c": WORDS * 3}
    frame = pl.DataFrame(cells, schema_overrides={"c": pl.Categorical})
    batch = as_python(next(iter(from_arrow(frame).shuffle(9, seed=1).batch(9))))
    assert batch == {name: [cells[name][row] for row in batch["id"]] for name in cells}


def test_polars_views_inside_other_types():
    import polars as pl

    pairs = pl.Series([["a", "b"], None] * 3, dtype=pl.Array(pl.String, 2))
    frame = pl.DataFrame({"id": range(6), "pair": pairs, "s": [{"a": "x"}, None] * 3})
    dataset = from_arrow(frame, column_defaults={"pair": "?", "s": "?"})
    for rows in dataset, dataset.shuffle(6, seed=1):
        batch = as_python(next(iter(rows.batch(6))))
        assert batch["pair"] == [["?", "?"] if n % 2 else ["a", "b"] for n in batch["id"]]
        assert batch["s"]["a"] == ["?" if n % 2 else "x" for n in batch["id"]]


def test_dictionaries_too_large_to_unite():
    words = [[f"{chunk}.{n}" for n in range(100)] for chunk in range(3)]
    kind = pa.dictionary(pa.int8(), pa.string())
    table = pa.table({"x": pa.chunked_array([pa.array(w, kind) for w in words]), "id": range(300)})
    batch = next(iter(from_arrow(table).shuffle(300, seed=1).batch(300)))
    assert batch["x"].tolist() == [f"{n // 100}.{n % 100}" for n in batch["id"]]


def test_hugging_face_follows_its_index_mapping():
    import datasets

    whole = datasets.Dataset.from_dict({"x": range(20), "l": [[n] * (n % 3) for n in range(20)]})
    for part in whole, whole.shuffle(seed=1).select([5, 1, 1, 9]), whole.select(range(4, 9)):
        assert list(map(as_python, from_arrow(part))) == list(part)


def test_duckdb_outlives_other_queries():
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    dataset = from_arrow(connection.sql("select range as x, [range] as l from range(5)"))
    connection.sql("select 1").fetchall()
    assert column(dataset.repeat(2)) == list(range(5)) * 2
    streamed = from_arrow(lambda: connection.sql("select range as x from range(5)"))
    assert column(streamed.repeat(2)) == list(range(5)) * 2


@pytest.mark.skipif(pa.cpp_version_info.major < 21, reason="cannot write some of the types")
def test_imports_neither_pandas_nor_early_arrow(tmp_path):
    import pyarrow.parquet as pq

    cells = {f"c{n}": pa.array([*t[1], None] * 2, t[0]) for n, t in enumerate(TYPES[:16])}
    pq.write_table(pa.table(cells | {"l": [[1], None] * 4}), tmp_path / "t.parquet")
    program = """
        early = "pyarrow" in sys.modules
        import pyarrow.parquet as pq
        table = pq.ParquetFile(sys.argv[1]).read()
        from headrace.readers.parquet import ParquetDataset
        sources = ParquetDataset(sys.argv[1]), hr.Dataset.from_arrow(table).shuffle(8)
        rows = [row for source in sources for row in source.ignore_errors()]
        print(json.dumps([early, len(rows), "pandas" in sys.modules]))
    """
    assert run_python(program, args=[tmp_path / "t.parquet"]) == [False, 12, False]


def stream_of(make_numbers):
    def reopen():
        batches = (pa.record_batch({"n": [n]}) for n in make_numbers())
        return pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches)

    return from_arrow(reopen)


def test_a_broken_stream_is_reported_even_if_its_error_is_skipped():
    def numbers():
        yield 0
        raise OSError("the server went away")

    rows = iter(stream_of(numbers).shard(2, 0))
    assert next(rows) == {"n": 0}
    with pytest.raises(ValueError, match=r"ended early.*went away"):
        next(rows)


def test_a_stream_stays_on_one_thread():
    def numbers():
        connection = sqlite3.connect(":memory:")  # It refuses any other thread.
        for n in range(5000):
            yield connection.execute("select ?", [n]).fetchone()[0]
        connection.close()

    assert [row["n"] for row in stream_of(numbers).prefetch(hr.AUTOTUNE)] == list(range(5000))


def test_text_that_is_not_utf8_is_named():
    text = pa.array([b"\xff"]).view(pa.string())
    with pytest.raises(hr.DataError, match=r"column 's' holds b'\\xff'"):
        list(from_arrow(pa.table({"s": text})))
