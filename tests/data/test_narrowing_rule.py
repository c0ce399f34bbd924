"""Rounding a fraction is quiet, changing a whole part warns once, and no time wraps round."""

import numpy as np
import pytest

from headrace._core.data.narrowing import Narrowing, changes_whole_part, convert_times, exact_limit

pytestmark = pytest.mark.filterwarnings("error")


def test_the_exact_limits():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    dtypes = [bfloat16, np.float16, np.float32, np.complex64, np.float64]
    assert [exact_limit(np.dtype(d)) for d in dtypes] == [2**8, 2**11, 2**24, 2**24, 2**53]


@pytest.mark.parametrize(
    "values, dtype, changes",
    [
        ([0.1, 2.9999999999, -1e-60, np.nan, np.inf, -np.inf], "f4", False),
        ([2.0**24, 2.0**24 + 0.5, -1e9, 2.0**100], "f4", False),
        ([np.nan, 100100037.0], "f4", True),
        ([-1700000001.25], "f4", True),
        ([1e300], "f4", True),
        ([2**24 + 1], "f4", True),
        ([2**53, -(2**63)], "f8", False),
        ([2**53 + 1], "f8", True),
        ([2**63 - 1], "f8", True),
        ([2**64 - 1], "f8", True),
        ([2049], "f2", True),
        ([1j * (2**24 + 1)], "c8", True),
        ([True], "f2", False),
        ([], "f4", False),
    ],
)
def test_which_casts_change_a_whole_part(values, dtype, changes):
    values = np.array(values)
    with np.errstate(over="ignore"):
        assert changes_whole_part(values, values.astype(dtype)) is changes


def test_a_refusal_names_the_place_and_the_remedy():
    place = Narrowing("column 'id'", "use float64")
    assert place.cast(np.array([0.1, 6.02e23]), np.float32)[0] == np.float32(0.1)
    with pytest.raises(ValueError, match=r"'id'.*16,777,216.*use float64"):
        place.cast(np.array([100100037.0]), np.float32)


def test_times_never_wrap_round():
    days = np.array(["2020-01-01", "NaT", "9999-12-31"], "M8[D]")
    assert convert_times(days, np.dtype("M8[us]"))[2] == days[2]
    with pytest.raises(ValueError, match="coarser unit"):
        convert_times(days, np.dtype("M8[ns]"))


def test_a_time_may_lose_only_fractions_of_a_second_quietly():
    times = np.array(["2020-01-01T10:00:00.25", "NaT"], "M8[ms]")
    Narrowing("it", "use a finer unit").cast(times, "M8[s]")
    Narrowing("it", "use a finer unit").cast(times, "M8[h]")
    with pytest.raises(ValueError, match="finer unit"):
        Narrowing("it", "use a finer unit").cast(times, "M8[D]")
