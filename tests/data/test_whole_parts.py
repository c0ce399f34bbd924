"""A number or a time keeps its whole part on any way in, or there is an error."""

import datetime
import math
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import values, with_optimizer

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ID = 100100037.0  # The nearest float32 is 100100040.


def generated(items, dtype=None):
    return Dataset.from_generator(lambda: iter(items), output_types=dtype)


def mapped(items, **options):
    return Dataset.range(len(items)).map(lambda i: items[i], **options)


def each_list(dataset):
    return dataset.map(lambda row: row["x"]).unbatch()


def padded_with(items, dtype):
    rows = Dataset.from_tensors(np.zeros(0, dtype))
    return [rows.padded_batch(1, [1], item).get_single_element()[0, 0] for item in items]


def stored(items):
    record = hr.io.serialize_example({"x": items})
    dtype = np.int64 if all(type(item) is int for item in items) else np.float32
    return hr.io.parse_single_example(record, {"x": hr.io.FixedLenFeature([len(items)], dtype)})[
        "x"
    ]


def defaulted(items):
    feature = hr.io.FixedLenFeature([len(items)], np.float32, items)
    return hr.io.parse_single_example(b"", {"x": feature})["x"]


def ranged(items, dtype):
    wholes = map(math.trunc, items)
    return [Dataset.range(n, n + 1, output_type=dtype).get_single_element() for n in wholes]


def with_a_gap(items, column):
    return list(Dataset.from_tensor_slices(column([*items, None])))[:-1]


NUMBER_WAYS = {
    "list": Dataset.from_tensor_slices,
    "numpy-scalars": lambda x: Dataset.from_tensor_slices([np.array(n)[()] for n in x]),
    "arrays": lambda x: Dataset.from_tensor_slices([np.array([n]) for n in x]).unbatch(),
    "from_tensors": lambda x: Dataset.from_tensors(x).unbatch(),
    "ragged": lambda x: Dataset.from_tensor_slices(hr.Ragged.from_rows([x])).unbatch(),
    "ragged-dtype": lambda x: hr.Ragged.from_rows([x], np.float32).values,
    "sparse": lambda x: hr.Sparse(np.arange(len(x))[:, None], x, [len(x)]).values,
    "pandas-cells": lambda x: Dataset.from_tensor_slices(pd.Series([x])).unbatch(),
    "pandas-gaps": lambda x: with_a_gap(map(math.trunc, x), lambda c: pd.Series(c, dtype="Int64")),
    "arrow-gaps": lambda x: with_a_gap(map(math.trunc, x), pa.array),
    "indexable": Dataset.from_indexable,
    "generator": generated,
    "generator-list": lambda x: each_list(generated([{"x": x}])),
    **{
        f"signature-{dtype}": lambda x, dtype=dtype: generated(x, dtype)
        for dtype in ("float16", "float32", "float64", "int32", "int64", "complex64")
    },
    "signature-list": lambda x: generated([x], np.int64).unbatch(),
    "map": mapped,
    "map-list": lambda x: each_list(mapped([{"x": x}])),
    "map-batch": lambda x: mapped(x).batch(len(x)).unbatch(),
    "map-padded": lambda x: each_list(mapped([{"x": [n]} for n in x]).padded_batch(9)).unbatch(),
    "scan": lambda x: Dataset.range(len(x)).scan(0, lambda state, i: (state, x[i])),
    "reduce": lambda x: [Dataset.range(1).reduce(0, lambda *_, n=n: n) for n in x],
    "range": lambda x: ranged(x, np.float32),
    "range-float64": lambda x: ranged(x, float),
    "padding": lambda x: padded_with(x, np.float32),
    "padding-float64": lambda x: padded_with(x, np.float64),
    "to_dense": lambda x: [hr.Ragged(np.ones(1, "f4"), [0, 0, 1]).to_dense(n)[0, 0] for n in x],
    "example": stored,
    "example-default": defaulted,
    "torch": lambda x: generated(x).batch(1).prefetch_to_device("cpu").unbatch(),
}


def attempt(way, items):
    """What came out, or None after an error."""
    try:
        return list(way(list(items)))
    except (ValueError, TypeError, OverflowError):
        return None


def some_number(rng):
    whole = rng.choice([1, -1]) * (
        2 ** rng.choice([3, 11, 24, 31, 40, 53, 62]) + rng.randint(-2, 2)
    )
    return rng.choice([whole, whole, float(whole), whole + 0.25])


@pytest.mark.parametrize("way", NUMBER_WAYS)
def test_numbers_keep_their_whole_part_or_say_so(way):
    rng = random.Random(way)
    assert attempt(NUMBER_WAYS[way], [3, -7]) == [3, -7]
    for _ in range(60):
        items = [some_number(rng) for _ in range(rng.randint(1, 2))]
        if (got := attempt(NUMBER_WAYS[way], items)) is not None:
            for given, found in zip(items, got, strict=True):
                found = found.item().real
                rounds_a_fraction = given % 1 and abs(found - given) <= 0.5
                assert rounds_a_fraction or math.trunc(found) == math.trunc(given), items


TIME_WAYS = {
    "list": Dataset.from_tensor_slices,
    "map-batch": lambda x: mapped(x).batch(2).unbatch(),
    "map-list": lambda x: mapped([{"x": x}]).get_single_element()["x"],
    "padded": lambda x: mapped([np.array([t]) for t in x]).padded_batch(2).unbatch().unbatch(),
    "ragged": lambda x: hr.Ragged.from_rows([np.array([t]) for t in x]).values,
    **{
        f"signature-{unit}-{form.__name__}": lambda x, unit=unit, form=form: generated(
            [form(t.astype("M8[us]").item()) for t in x], f"M8[{unit}]"
        )
        for unit in ("D", "ns")
        for form in (np.datetime64, datetime.datetime.isoformat, pd.Timestamp)
    },
    "padding": lambda x: padded_with(x, "M8[ns]"),
}


@pytest.mark.parametrize("way", TIME_WAYS)
def test_times_keep_their_seconds_or_say_so(way):
    rng = random.Random(way)
    times = ["0001-01-01", "9999-12-31T23:59:59", "1500-06-01T12:00:00.250", "2024-02-29"]
    times += ["2024-02-29T08:00:01.000000001", "2262-04-12"]
    plain = [np.datetime64("2024-02-29")] * 2
    assert attempt(TIME_WAYS[way], plain) == plain
    for _ in range(30):
        items = [np.datetime64(rng.choice(times)) for _ in range(2)]
        if (got := attempt(TIME_WAYS[way], items)) is not None:
            assert [t.astype("M8[s]") for t in got] == [t.astype("M8[s]") for t in items]


PYTHON_WAYS = ["list", "from_tensors", "ragged", "sparse", "pandas-cells", "indexable", "generator"]
PYTHON_WAYS += ["generator-list", "map", "map-list", "map-batch", "map-padded", "scan", "reduce"]


@pytest.mark.parametrize("way", PYTHON_WAYS)
def test_pythons_floats_are_float64_by_their_size_alone(way):
    for items in ([1700000000.0, 1700000000.25, 1700000001.25], [ID, -ID], [2.0**24], [1e300]):
        got = attempt(NUMBER_WAYS[way], items)
        assert (got, {number.dtype.name for number in got}) == (items, {"float64"})
    got = attempt(NUMBER_WAYS[way], [0.1, 16777215.0, 6.02e23, math.inf, math.nan])
    assert {number.dtype.name for number in got} == {"float32"}


@pytest.mark.parametrize("optimize", [True, False])
def test_batches_of_times_have_the_dtype_of_the_spec(optimize):
    times = Dataset.range(600).map(lambda n: 1700000000.0 + float(n) / 4).batch(7)
    batches = list(with_optimizer(times, optimize))
    assert {batch.dtype for batch in batches} == {times.element_spec.dtype} == {np.dtype("f8")}
    assert np.concatenate(batches).tolist() == [1700000000 + n / 4 for n in range(600)]


@pytest.mark.parametrize(
    "build",
    [
        lambda: generated([{"id": ID}], {"id": np.float32}),
        lambda: mapped([{"id": np.ones(n, "f4")} for n in (1, 2) * 3]).padded_batch(2, None, ID),
    ],
)
def test_a_declared_float32_refuses_an_id_and_names_the_column_and_float64(build):
    with pytest.raises((ValueError, TypeError), match=r"'id'.*float64"):
        list(build())


def test_a_range_of_floats_fails_when_it_gets_there():
    counter = Dataset.counter(2**24 - 10**6, dtype=np.float32)
    assert len(values(counter, 5)) == 5
    with pytest.raises(ValueError, match="float64"):
        list(counter.skip(10**6).take(5000))


def test_jax_refuses_what_it_would_merge():
    jax = pytest.importorskip("jax")
    rows = Dataset.from_tensor_slices(np.full(3, ID)).prefetch_to_device(jax.devices()[0])
    with pytest.raises(ValueError, match="jax_enable_x64"):
        list(rows)


@pytest.mark.parametrize("way", ["list", "map", "map-list", "generator", "padding", "example"])
def test_ordinary_fractions_are_quiet(way):
    assert attempt(NUMBER_WAYS[way], [0.1, 0.99999999999, -1e9, 1e-50, 16777215.7]) is not None


def test_wide_dtypes_are_quiet():
    assert attempt(lambda x: padded_with(x, np.float64), [ID]) == [ID]
    assert attempt(mapped, [np.float64(ID), 1e300, 2**60 + 1]) == [ID, 1e300, 2**60 + 1]


@pytest.mark.parametrize("operator", ["padded_batch", "ragged_batch"])
@pytest.mark.parametrize(
    "full, dtype, shape",
    [
        ([1, 2], np.int32, (2,)),
        ([2**60 + 1], np.int64, (1,)),
        ([True], bool, (1,)),
        (["a"], object, (1,)),
        ([[1, 2, 3]], np.int32, (1, 3)),
    ],
)
def test_an_empty_list_has_no_say(operator, full, dtype, shape):
    rows = mapped([{"ids": []}, {"ids": full}, {"ids": []}])
    batch = getattr(rows, operator)(3).get_single_element()["ids"]
    assert (batch.dtype, batch[1].tolist(), batch[1].shape) == (dtype, full, shape)
    assert rows.element_spec["ids"].dtype == (str if dtype is object else dtype)
