"""A number or a time in a table keeps its whole part, or there is a warning or an error."""

import random
import warnings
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
    """What `read` gives, or None for an error; and the warnings about rounding."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = read()
        except ValueError:
            result = None
    return result, [str(w.message) for w in caught if "can become equal" in str(w.message)]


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
    found, warned = outcome(read)
    if found is not None:
        # Below 2**24 a fraction may round up to the next whole number.
        is_kept = abs(number) < 2**24 or (np.isfinite(found) and int(found) == int(number))
        assert is_kept != bool(warned), (number, found, warned)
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
            assert check(Decimal(value), lambda: first(rows))  # noqa: B023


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
            found, warned = outcome(lambda: first(from_arrow(source, column_defaults={"x": time})))  # noqa: B023
            if found is None:
                assert kind == pa.timestamp("ns")
            else:
                assert (found.astype("M8[s]") == time) != bool(warned)


def test_a_default_that_its_column_rounds():
    source = pa.table({"x": pa.nulls(1, pa.float32())})
    with pytest.warns(UserWarning, match=r"column_defaults\['x'\].*float32"):
        from_arrow(source, column_defaults={"x": 100100037})


@pytest.mark.parametrize("cell", ["100100037.0", "1700000001.25"])
def test_csv_warns_once_for_a_column_also_beyond_the_sample(tmp_path, cell):
    path = write(tmp_path, "id,x\n" + "0.5,0.1\n" * 50_000 + f"{cell},0.1\n" * 100_000)
    _, [message] = outcome(lambda: table(path, num_rows_for_inference=10))
    assert "column 'id' has" in message
    assert "column_defaults={'id': np.float64('nan')}" in message
    assert table(path, column_defaults={"id": np.float64("nan")})["id"][-1] == float(cell)
    with pytest.warns(UserWarning, match="column 1 has.*float64.*record_defaults"):
        list(hr.CsvDataset(path, [0.0, 0.0], header=True).batch(10**6))


@pytest.mark.parametrize("cell", ["100100037", str(2**62 + 1), "1.0000000001"])
def test_the_advice_on_missing_numbers_loses_nothing(tmp_path, cell):
    path = write(tmp_path, f"id,y\n{cell},1\n,2\n")
    with pytest.warns(UserWarning, match="filled with 0") as caught:
        table(path)
    advice = str(caught[0].message).split("column_defaults=")[1].split(", or")[0]
    assert table(path, column_defaults=eval(advice))["id"].tolist()[0] == eval(cell)
