"""The one rule for giving a number or a time a narrower dtype.

Rounding a fraction is quiet. So is rounding a number from 2**64 on, which is no id or time.
Changing any other number's whole part, or a time's whole seconds, is an error that names the
remedy. So is a time that would wrap round.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BEYOND_INTEGERS = 2.0**64


@functools.cache
def exact_limit(dtype: np.dtype[Any]) -> int:
    """The size up to which a floating dtype holds every whole number: 2**24 for float32."""
    # By trial, since NumPy's finfo does not know the dtypes of other packages, such as bfloat16.
    odd = 2 ** np.arange(1, 63) + 1
    with np.errstate(all="ignore"):
        held = odd.astype(dtype).real.astype(np.float64).tolist()
    pairs = zip(odd.tolist(), held, strict=True)
    return next((number - 1 for number, kept in pairs if kept != number), 2**53)


def beyond(values: NDArray[Any], limit: int) -> bool:
    """Whether any real number is at least `limit` in size."""
    if not values.size:
        return False
    if values.size <= 16:  # Such as a list in one row, for which NumPy's calls take longer.
        return any(abs(value) >= limit for value in values.ravel().tolist())
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return float(high) >= limit or float(low) <= -limit


def _are_large(values: NDArray[Any], limit: int) -> NDArray[np.bool_]:
    sizes = np.abs(values.astype(np.float64, copy=False))
    large: NDArray[np.bool_] = sizes >= limit
    return large & (sizes < _BEYOND_INTEGERS) if values.dtype.kind == "f" else large


def changes_whole_part(values: NDArray[Any], narrowed: NDArray[Any]) -> bool:
    """Whether rounding `values` to the floats `narrowed` did more than round fractions.

    Below `exact_limit` it never does, although 2.9999999999 becomes 3.
    """
    if values.dtype.kind == "c":
        parts = (values.real, narrowed.real), (values.imag, narrowed.imag)
        return any(changes_whole_part(*pair) for pair in parts)
    limit = exact_limit(narrowed.dtype)
    if values.dtype.kind == "V":
        values = values.astype(np.float64)
    if not beyond(values, limit):
        return False
    with np.errstate(all="ignore"):
        large = _are_large(values, limit) | (np.isfinite(values) & ~np.isfinite(narrowed))
        before, after = values[large], narrowed[large].real.astype(np.float64)
        if before.dtype.kind == "f":
            return bool((np.trunc(before) != after).any())
        # As integers, because a comparison with floats would round them in the same way.
        span = np.iinfo(before.dtype)
        fits = (after >= span.min) & (after < float(span.max + 1))
        return not (fits.all() and (after.astype(before.dtype) == before).all())


def convert_times(times: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Dates or durations in another unit. Raises ValueError for one that the unit cannot reach."""
    try:
        converted = times.astype(dtype, order="C")
        if times.dtype == dtype or not np.can_cast(times.dtype, dtype):  # The unit is no finer.
            return converted
        if np.array_equal(converted.astype(times.dtype), times, equal_nan=True):
            return converted
    except OverflowError:
        pass
    raise ValueError(f"its times are beyond the range of {dtype}; use a coarser unit")


def _changes_whole_seconds(times: NDArray[Any], narrowed: NDArray[Any]) -> bool:
    seconds = np.dtype(f"{times.dtype.kind}8[s]")
    if np.can_cast(seconds, narrowed.dtype) or np.can_cast(times.dtype, narrowed.dtype):
        return False
    unit = seconds if np.can_cast(seconds, times.dtype) else times.dtype
    return not np.array_equal(times.astype(unit), narrowed.astype(unit), equal_nan=True)


class Narrowing(NamedTuple):
    """One place where values are narrowed, such as a column.

    Args:
        subject: What holds the values, such as "column 'id'".
        remedy: What keeps them whole, such as "pass column_defaults={'id': np.float64}".
    """

    subject: str
    remedy: str

    def cast(self, values: NDArray[Any], dtype: Any) -> NDArray[Any]:
        """A new array of a floating dtype, or of times in another unit."""
        dtype = np.dtype(dtype)
        if dtype.kind in "mM":
            narrowed = convert_times(values, dtype)
        else:
            with np.errstate(all="ignore"):
                narrowed = values.astype(dtype, order="C")
        self.check(values, narrowed)
        return narrowed

    def check(self, values: NDArray[Any], narrowed: NDArray[Any]) -> None:
        """For a caller that has done the cast."""
        changes = _changes_whole_seconds if values.dtype.kind in "mM" else changes_whole_part
        if changes(values, narrowed):
            self.report(narrowed.dtype)

    def report(self, dtype: Any) -> None:
        """Raise ValueError, for a caller that has applied the rule and found a change."""
        dtype = np.dtype(dtype)
        if dtype.kind in "mM":
            loss = f"times that {dtype} cuts short"
        else:
            loss = (
                f"numbers whose whole part changes in {dtype}, which is exact only up to "
                f"{exact_limit(dtype):,}"
            )
        raise ValueError(
            f"{self.subject} has {loss}, so different values would become equal; {self.remedy}"
        )


def from_python_numbers(numbers: NDArray[Any]) -> NDArray[Any]:
    """Python's numbers, given as int64 or float64, in 32 bits unless one needs more.

    A float's size decides, not its digits, so that all times of a column get one dtype.
    native/blocks/elements.cpp does the same for a single number.
    """
    if numbers.dtype == np.int64:
        narrow = numbers.astype(np.int32)
        return narrow if np.array_equal(narrow, numbers) else numbers
    if numbers.dtype != np.float64:
        return numbers
    with np.errstate(all="ignore"):
        narrow = numbers.astype(np.float32)
    if beyond(numbers, 2**24) and (
        _are_large(numbers, 2**24).any() or (np.isinf(narrow) != np.isinf(numbers)).any()
    ):
        return numbers
    return narrow
