"""`as_python=True` gives what `to_pylist` gives, from every kind of table."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import block_rows

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error")

TABLE = pa.table(
    {
        "id": [2**60 + n for n in range(30)],
        "messages": [[{"role": "user", "content": str(n)}] * (n % 3) for n in range(30)],
        "tokens": [[1, 2], None, [None]] * 10,
        "score": [1700000001.25, None, 0.1] * 10,
        "price": [decimal.Decimal("1.10")] * 30,
        "day": [datetime.date(9999, 12, 31)] * 30,
        "tags": pa.array([[("a", [1])]] * 30, pa.map_(pa.string(), pa.list_(pa.int8()))),
    }
)
ROWS = TABLE.to_pylist()


def opened(kind, tmp_path, table=TABLE, **arguments):
    if kind == "parquet":
        pq.write_table(table, tmp_path / "t.parquet", row_group_size=7)
        return hr.ParquetDataset(tmp_path / "t.parquet", as_python=True, **arguments)
    chunks = pa.Table.from_batches(table.to_batches(7))
    source = {"table": table, "chunks": chunks, "stream": table.to_reader}[kind]
    return hr.Dataset.from_arrow(source, as_python=True, **arguments)


@pytest.mark.parametrize("block", [1, None])
@pytest.mark.parametrize("kind", ["parquet", "table", "chunks", "stream"])
def test_rows_and_what_map_sees_are_plain_python(tmp_path, kind, block):
    rows = opened(kind, tmp_path)
    with block_rows(block):
        assert repr(list(rows)) == repr(ROWS)
        assert list(rows.shuffle(1).map(repr)) == list(map(repr, ROWS))
    [batch] = opened(kind, tmp_path, columns=["score", "id"]).batch(30)
    assert list(batch) == ["score", "id"]
    assert batch["id"].dtype == rows.element_spec["id"].dtype == np.int64
    assert batch["score"].tolist() == TABLE["score"].to_pylist()


@pytest.mark.parametrize("kind", ["parquet", "table", "chunks"])
def test_rows_by_position_are_the_users_own(tmp_path, kind):
    seen = []
    with block_rows(4):
        for row in opened(kind, tmp_path).global_shuffle(seed=0).repeat(2):
            seen.append(row["id"] - 2**60)
            assert repr(row) == repr(ROWS[seen[-1]])
            row["messages"].append(None)
            row["tags"][0][1].clear()
    assert seen != sorted(seen) == sorted([*range(30)] * 2)


@pytest.mark.parametrize("kind", ["parquet", "table", "stream"])
def test_a_value_that_python_cannot_hold_is_one_error(tmp_path, kind):
    rows = iter(opened(kind, tmp_path, pa.table({"day": pa.array([0, 10**7, 1], pa.date32())})))
    assert next(rows) == {"day": datetime.date(1970, 1, 1)}
    with pytest.raises(hr.DataError, match="row 1, column 'day'"):
        next(rows)
    assert list(rows) == [{"day": datetime.date(1970, 1, 2)}]


def test_defaults_are_refused_and_states_tell_the_two_forms_apart(tmp_path):
    with pytest.raises(ValueError, match="column_defaults does not go with as_python"):
        opened("table", tmp_path, column_defaults={"id": 0})
    state = iter(opened("parquet", tmp_path)).state_dict()
    with pytest.raises(hr.CheckpointError):
        iter(hr.ParquetDataset(tmp_path / "t.parquet")).load_state_dict(state)
