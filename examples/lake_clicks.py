"""Train a click model on a partitioned Parquet lake, and test it on the last day.

python examples/lake_clicks.py
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr

DAYS, ROWS_A_DAY, BINS = 5, 10_000, 1 << 14
hashed = hr.layers.Hashing(BINS)


def write_lake(folder: Path) -> None:
    """Made-up clicks, which depend on the item. `price` is logged from the third day on."""
    rng = np.random.default_rng(0)
    appeal = rng.beta(0.3, 0.3, 200)
    for day in range(DAYS):
        items = rng.integers(0, len(appeal), ROWS_A_DAY)
        columns = {
            "clicked": rng.random(ROWS_A_DAY) < appeal[items],
            "item": [f"sku-{item}" for item in items],
            "seconds": rng.exponential(20, ROWS_A_DAY),
            "history": [list(range(item % 4)) for item in items],
        }
        if day >= 2:
            columns["price"] = rng.random(ROWS_A_DAY)
        (folder / f"day={day}").mkdir()
        pq.write_table(pa.table(columns), folder / f"day={day}" / "0.parquet")
    (folder / "_SUCCESS").touch()


def features(batch: dict[str, Any]) -> tuple[Any, Any, Any]:
    numbers = np.stack([batch["price"], batch["history"].row_lengths() / 4], axis=1)
    return hashed(batch["item"]), numbers, batch["clicked"]


def visits(folder: Path, filters: Any) -> hr.Dataset:
    rows = hr.ParquetDataset(folder, filters=filters, column_defaults={"price": 0.5})
    return rows.filter(lambda row: row["seconds"] > 1)


def main() -> None:
    item_weights, weights = np.zeros(BINS), np.zeros(2)
    with tempfile.TemporaryDirectory() as name:
        write_lake(folder := Path(name))
        train = visits(folder, [("day", "<", DAYS - 1)]).shuffle(20_000, seed=0)
        for items, numbers, clicked in train.batch(1024).map(features):
            errors = clicked - 1 / (1 + np.exp(-item_weights[items] - numbers @ weights))
            np.add.at(item_weights, items, 0.1 * errors)
            weights += 0.1 * errors @ numbers / len(errors)
        test = visits(folder, [("day", "=", DAYS - 1)]).batch(8192).map(features)
        hits = [(item_weights[i] + n @ weights > 0) == clicked for i, n, clicked in test]
    print(f"accuracy on the last day: {np.concatenate(hits).mean():.2f}")


if __name__ == "__main__":
    main()
