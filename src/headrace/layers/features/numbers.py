"""Normalization and Discretization."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace.feature_column.constructors import real
from headrace.feature_column.inputs import as_float32
from headrace.layers.features.base import Layer, batches, is_stream
from headrace.layers.features.encoding import dtype_of, encoded, output_of
from headrace.layers.features.values import numbers

_LEAST_DEVIATION = 1e-7  # Keras's epsilon.
_VALUES_AT_ONCE = 1 << 20  # `adapt` works in float64, and an array may be far larger than memory.


def _dense(argument: str, value: Any) -> Array:
    form = numbers(argument, value).form
    if not isinstance(form, np.ndarray):
        raise TypeError(f"{argument} must be a dense array; call to_dense() on it")
    return form


def _require_finite(argument: str, values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} holds NaN or infinity; fill or drop those values")
    return values


class Normalization(Layer):
    """Shifts and scales numbers to a mean of 0 and a variance of 1.

    Args:
        axis: The axes that have a mean and a variance for each index. None has one for all.
            `adapt` counts them from the end, so that the layer then takes rows and batches alike.
        mean: With `variance`, in place of `adapt`.
        variance: Of the same shape as `mean`.
        invert: Whether to undo the normalization instead.
        dtype: Of the output; float32 by default.
    """

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        *,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        axes = [] if axis is None else axis if isinstance(axis, list | tuple) else [axis]
        self.axis = tuple(checks.integer("axis", number, -32, 31) for number in axes)
        self.invert, self.dtype = checks.flag("invert", invert), dtype_of(dtype, "float32", "f")
        self.mean: Array | None = None
        self.variance: Array | None = None
        if (mean is None) != (variance is None):
            raise ValueError("mean and variance must be given together")
        if mean is not None:
            self._set(_dense("mean", mean), _dense("variance", variance))

    def _set(self, mean: Array, variance: Array) -> None:
        if mean.shape != variance.shape or mean.ndim > len(self.axis):
            raise ValueError(
                f"mean and variance must have one shape, with a size for each of axis={self.axis}; "
                f"got {mean.shape} and {variance.shape}"
            )
        if (variance < 0).any():
            raise ValueError(f"variance must not be negative, got {variance.min()}")
        self.mean = _require_finite("mean", np.array(mean, self.dtype))
        self.variance = _require_finite("variance", np.array(variance, self.dtype))

    def _kept(self, argument: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The axes in rising order, counted from the end."""
        rank = len(shape)
        kept = sorted({axis % rank - rank for axis in self.axis if -rank <= axis < rank})
        if len(kept) < len(self.axis):
            raise ValueError(
                f"{argument} has the shape {shape}, which axis={self.axis} does not fit"
            )
        return tuple(kept)

    def adapt(self, data: Any) -> None:
        """Learn the mean and variance from an array, or from a Dataset of rows or of batches."""
        count, mean, squares, kept = 0, np.zeros(()), np.zeros(()), self.axis
        for batch in self._batches(data):
            kept = self._kept("data", batch.shape)
            sizes = tuple(batch.shape[axis] for axis in kept)
            if count and sizes != mean.shape:
                raise ValueError(
                    f"data has the sizes {mean.shape} and later {sizes} along axis={self.axis}; "
                    "for one mean over all values, pass axis=None"
                )
            moved = np.moveaxis(batch, kept, range(-len(kept), 0))
            for part in _parts(moved if moved.ndim > len(kept) else moved[None]):
                rows = _require_finite("data", part.astype(np.float64).reshape(-1, *sizes))
                shift, total = rows.mean(axis=0) - mean, count + len(rows)
                squares = squares + (rows.var(axis=0) + shift**2 * count / total) * len(rows)
                mean, count = mean + shift * len(rows) / total, total
        if not count:
            raise ValueError("data is empty")
        self._set(np.asarray(mean), np.asarray(squares / count))
        self.axis = kept

    def _batches(self, data: Any) -> Iterator[Array]:
        if isinstance(data, list) and data and all(getattr(item, "ndim", 0) > 1 for item in data):
            data = iter(data)
        spec = getattr(data, "element_spec", None)
        shape = getattr(spec[0] if isinstance(spec, tuple) else spec, "shape", None)
        if shape == (None,) and self.axis:
            raise ValueError(
                f"data has the shape {shape}, whose last size varies; for one mean over all "
                "values, pass axis=None"
            )
        with batches(data, None) as stream:
            for element in stream:
                batch = _dense("data", element)
                yield batch[None] if is_stream(data) and batch.ndim < 2 else batch

    def __call__(self, inputs: Any) -> Any:
        """`(inputs - mean) / sqrt(variance)`, of the shape of `inputs`."""
        if self.mean is None or self.variance is None:
            raise ValueError("the Normalization has no mean and variance; pass them, or call adapt")
        values, shape = _dense("inputs", inputs), []
        if self.mean.ndim:
            shape = [1] * values.ndim
            kept = self._kept("inputs", values.shape)[-self.mean.ndim :]
            for axis, size in zip(kept, self.mean.shape, strict=True):
                shape[axis] = size
                if size not in (1, values.shape[axis]):
                    raise ValueError(
                        f"inputs has the shape {values.shape}, but mean has the sizes "
                        f"{self.mean.shape} along axis={self.axis}"
                    )
        mean = self.mean.reshape(shape)
        deviation = np.maximum(np.sqrt(self.variance), _LEAST_DEVIATION).reshape(shape)
        result = values.astype(self.dtype)
        if self.invert:
            result *= deviation
            result += mean
        else:
            result -= mean
            result /= deviation
        return result[()]


def _parts(array: Array) -> Iterator[Array]:
    if array.size:
        step = max(1, _VALUES_AT_ONCE // math.prod(array.shape[1:]))
        yield from (array[start : start + step] for start in range(0, len(array), step))


class Discretization(Layer):
    """Gives each number its bin. A boundary belongs to the bin above it.

    Args:
        bin_boundaries: Numbers that never fall. There is one bin more.
        num_bins: For `adapt`, which makes the bins about equally full.
        epsilon: The error that `adapt` may make, as a fraction of the values.
        output_mode: "int", or one of `CategoryEncoding`'s.
        sparse: Whether an encoded output is a `Sparse`.
        dtype: Of an encoded output; float32 by default. Ids are int32.
    """

    def __init__(
        self,
        bin_boundaries: Sequence[float] | None = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        if bin_boundaries is None and num_bins is None:
            raise ValueError("give bin_boundaries, or num_bins for adapt")
        self.num_bins = None if num_bins is None else checks.integer("num_bins", num_bins, 1, 10**6)
        self.epsilon = real("epsilon", epsilon)
        if not 1e-7 <= self.epsilon <= 1:
            raise ValueError(f"epsilon must be from 1e-7 to 1, got {self.epsilon}")
        self.output_mode, self.sparse = output_of(output_mode, sparse)
        self.dtype = dtype_of(dtype, "float32")
        self.bin_boundaries: list[float] | None = None
        if bin_boundaries is not None:
            given = checks.sequence("bin_boundaries", bin_boundaries)
            self.bin_boundaries = edges = [real("bin_boundaries", edge) for edge in given]
            if any(low > high for low, high in itertools.pairwise(edges)):
                raise ValueError(f"bin_boundaries must be sorted, got {checks.brief(edges)}")

    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn `num_bins` bins from an array, or from up to `steps` elements of a Dataset.

        The quantiles are Keras's estimates, so they depend a little on the size of the batches.
        """
        if self.num_bins is None:
            raise ValueError("adapt needs num_bins, but the layer has only bin_boundaries")
        summary = np.empty((2, 0), np.float32)
        with batches(data, steps) as stream:
            for batch in stream:
                values = _require_finite("data", as_float32(numbers("data", batch).flat))
                joined = np.hstack([_sampled(values, self.epsilon), summary])
                summary = _thinned(joined[:, joined[0].argsort()], self.epsilon)
        if not summary.size:
            raise ValueError("data is empty")
        self.bin_boundaries = _thinned(summary, 1 / self.num_bins)[0, :-1].tolist()

    def __call__(self, inputs: Any) -> Any:
        """The bin of each number of a scalar, an array, a `Ragged` or a `Sparse`."""
        if self.bin_boundaries is None:
            raise ValueError("the Discretization has no bin_boundaries; pass them, or call adapt")
        values, edges = numbers("inputs", inputs), as_float32(self.bin_boundaries)
        ids = values.holding(edges.searchsorted(as_float32(values.flat), "right"))
        dtype = np.int32 if self.output_mode == "int" else self.dtype
        return encoded(ids, self.output_mode, len(edges) + 1, dtype, self.sparse)


def _sampled(values: Array, epsilon: float) -> Array:
    """A summary: a row of rising values, and a row that says how many each stands for."""
    weight = max(len(values) / (1 / epsilon), 1)
    picked = np.sort(values)[int(weight - 1) :: int(weight)]
    return np.stack([picked, np.full_like(picked, weight)])


def _thinned(summary: Array, spacing: float) -> Array:
    """The summary's quantiles at each multiple of `spacing`, unless it has fewer values."""
    values, weights = summary
    if len(values) * spacing < 1:
        return summary
    below = weights.cumsum()
    have, want = below / below[-1], np.arange(0, 1, spacing) + spacing
    new_weights = np.diff(np.interp(want, have, below), prepend=0)
    return np.array([np.interp(want, have, values), new_weights], np.float32)
