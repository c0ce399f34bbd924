"""Arrow tables and Parquet."""

import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr
from headrace import Dataset
from support.contract_rows import ROWS, UNKNOWN, Row


def table(count=ROWS, start=0):
    ids = range(start, start + count)
    return pa.table(
        {"id": ids, "name": [f"n{i}" for i in ids], "tokens": [[i] * (i % 3) for i in ids]}
    )


def parquet_files():
    for part in range(2):
        pq.write_table(table(4, 4 * part), f"{part}.parquet", row_group_size=3)
    return "*.parquet"


# fmt: off
TABLE = [
    Row("ParquetDataset", UNKNOWN, lambda: hr.ParquetDataset(parquet_files())),
    Row("from_arrow", 9, lambda: Dataset.from_arrow(table())),
]
# fmt: on
