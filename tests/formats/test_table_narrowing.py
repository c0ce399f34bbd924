"""A number or a time in a table keeps its whole part, or there is an error."""

import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.csv_files import table, write

import headrace as hr

pytestmark = pytest.mark.filterwarnings("error")
from_arrow = hr.Dataset.from_arrow


def outcome(read):
    """What `read` gives, or None for an error."""
    try:
        return read()
    except ValueError:
        return None


def first(dataset):
    return next(iter(dataset.batch(9)))["x"][0]


def numbers(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        bits = rng.choice([8, 23, 24, 25, 31, 40, 53, 54, 62])
        whole = rng.choice([2**bits + rng.randint(-2, 2), rng.getrandbits(bits)])
        yield Decimal(f"{rng.choice(['', '-'])}{whole}{rng.choice(['', '.0', '.25'])}")


def check(number, read):
    """Returns whether the number was read."""
    found = outcome(read)
    if found is not None:
        # Below 2**24 a fraction may round up to the next whole number.
        is_kept = abs(number) < 2**24 or (np.isfinite(found) and int(found) == int(number))
        assert is_kept, (number, found)
        assert abs(number) >= 2**24 or abs(Decimal(float(found)) - number) <= 1
    return found is not None


@pytest.mark.parametrize("default", [None, 0.0, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("quote", ["", '"'])  # Quoted numbers take the general path.
def test_any_number_in_csv(tmp_path, default, quote):
    read = 0
    for number in numbers(0, 40):
        path = write(tmp_path, f"x,y\n{quote}{number}{quote},1\n" + "0,1\n" * 20)
        defaults = None if default is None else {"x": default}
        read += check(number, lambda: table(path, column_defaults=defaults)["x"][0])  # noqa: B023
    assert read > 5


@pytest.mark.parametrize("default", [None, float("nan"), np.float32(0), -1])
@pytest.mark.parametrize(
    "kind", [pa.int64(), pa.float64(), pa.decimal128(30, 2), pa.decimal128(18)]
)
def test_any_number_in_arrow_and_parquet(tmp_path, default, kind):
    defaults = None if default is None else {"x": default}
    for number in numbers(1, 25):
        value = {pa.int64(): int, pa.float64(): float, pa.decimal128(30, 2): Decimal}.get(
            kind, lambda number: Decimal(int(number) % 10**18)
        )(number)
        source = pa.table({"x": pa.array([value, None], kind)})
        pq.write_table(source, tmp_path / "t.parquet")
        for rows in [
            hr.ParquetDataset(tmp_path / "t.parquet", column_defaults=defaults),
            from_arrow(source.to_pandas(types_mapper=pd.ArrowDtype), column_defaults=defaults),
        ]:
            try:
                found = next(iter(rows))["x"]
            except hr.DataError as error:
                assert abs(value) > 2**24 and "column_defaults" in str(error)
                continue
            is_asked_for = isinstance(default, np.float32) and kind == pa.float64()
            is_kept = int(found) == int(value) or (
                abs(value) < 2**24 and abs(found - float(value)) < 1
            )
            assert is_kept or (is_asked_for and found == np.float32(value))


def test_any_time_in_parquet_or_as_a_default(tmp_path):
    rng, path = random.Random(2), tmp_path / "t.parquet"
    for _ in range(30):
        time = np.datetime64(rng.randint(-6 * 10**10, 25 * 10**10) // rng.choice([1, 40]), "s")
        for int96 in [False, True]:
            source = pa.table({"x": np.array([time])})
            pq.write_table(source, path, use_deprecated_int96_timestamps=int96)
            # Older releases of pyarrow wrap a far time round as they write it.
            (stored,) = pq.read_table(path, coerce_int96_timestamp_unit="us")["x"].to_numpy()
            assert first(hr.ParquetDataset(path)).astype("M8[s]") == stored.astype("M8[s]")
        for kind in [pa.timestamp("ns"), pa.timestamp("ms"), pa.date32()]:
            source = pa.table({"x": pa.nulls(1, kind)})
            found = outcome(lambda: first(from_arrow(source, column_defaults={"x": time})))  # noqa: B023
            if found is None:
                assert kind != pa.timestamp("ms")
            else:
                assert found.astype("M8[s]") == time


def test_a_default_that_its_column_rounds():
    source = pa.table({"x": pa.nulls(1, pa.float32())})
    with pytest.raises(ValueError, match=r"column_defaults\['x'\].*float32"):
        from_arrow(source, column_defaults={"x": 100100037})


@pytest.mark.parametrize("cell", ["100100037.0", "1700000001.25", "100100037"])
def test_csv_widens_a_column_or_refuses_a_cell_beyond_the_sample(tmp_path, cell):
    path = write(tmp_path, "id,x\n" + "0.5,0.1\n" * 50 + f"{cell},0.1\n" * 50)
    for defaults in [None, [0.0, 0.0], [float, float]]:
        found = table(path, column_defaults=defaults)
        assert (found["id"].tolist()[-1], found["x"].dtype) == (float(cell), np.float32)
    with pytest.raises(hr.DataError, match=r"line 52.*'id'.*np.float64.*column_defaults"):
        table(path, num_rows_for_inference=10)
    with pytest.raises(hr.DataError, match=r"line 52.*np.float64.*record_defaults"):
        list(hr.CsvDataset(path, [0.0, 0.0], header=True))
    assert table(path, column_defaults={"id": np.float32})["id"][-1] == np.float32(cell)


def test_float32_takes_large_measurements(tmp_path):
    rows = hr.CsvDataset(write(tmp_path, "1.5e10\n6.02214076e23\n"), [0.0])
    assert list(rows) == [(np.float32(1.5e10),), (np.float32(6.02214076e23),)]


@pytest.mark.parametrize("default", [0.1, -1e9])
def test_a_widened_column_keeps_its_place_in_states(tmp_path, default):
    path = write(tmp_path, "id,x\n1700000001.25,1\n,2\n")
    rows = hr.make_csv_dataset(path, 2, column_defaults={"id": default}, shuffle=False)
    assert next(iter(rows))["id"].tolist() == [1700000001.25, default]
    assert f"'id': float32={np.float32(default)}" in rows.explain()
