"""`tf.random`. Stateless operations give TensorFlow's numbers, and the others its distributions."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace._core.plan import random as seeds
from headrace.tensorflow import draws, philox
from headrace.tensorflow.conversion import array, integers
from headrace.tensorflow.draws import generator
from headrace.tensorflow.dtypes import as_dtype, float32, int64, uint64
from headrace.tensorflow.errors import DTypeError
from headrace.tensorflow.philox import Philox
from headrace.tensorflow.scope import Namespace, out_of_scope
from headrace.tensorflow.shortcuts import with_shortcut
from headrace.tensorflow.tensor import Tensor
from headrace.tensorflow.wrapping import op

_DOUBLE = np.dtype(np.float64)
_FEW = [[1], [2], [3], [4]]


class Algorithm(enum.Enum):
    PHILOX = 1
    AUTO_SELECT = 3


def set_seed(seed: int | None) -> None:
    """Also fixes the seeds of the datasets that are built from now on."""
    draws.process.seed = None if seed is None else int(seed)
    draws.process.generators = {}
    seeds.set_seed(draws.process.seed)


def _sizes(shape: Any) -> list[int]:
    if (sizes := integers(shape, casts=False)) and min(sizes) < 0:
        raise ValueError(f"shape must not be negative, got {sizes}")
    return sizes


def _floating(dtype: Any) -> np.dtype[Any]:
    if not (found := as_dtype(dtype)).is_floating:
        raise DTypeError(f"dtype must be floating, got {found.name}")
    return found.stored


def _integer_range(minval: Any, maxval: Any, dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.kind not in "iu" or dtype.itemsize < 4:
        raise DTypeError(f"dtype must be floating, int32 or int64; got {dtype}")
    if maxval is None or minval is None:
        raise ValueError("integers need both minval and maxval")
    if type(minval) is int and type(maxval) is int and 0 <= minval < maxval < 2**31:
        return minval, maxval
    low, high = array(minval, dtype), array(maxval, dtype)
    if low.ndim or high.ndim or low >= high:
        raise ValueError(f"minval and maxval must be scalars that rise, got {low} and {high}")
    return int(low), int(high)


def _spread(units: Any, minval: Any, maxval: Any) -> Any:
    if maxval is None and type(minval) is int and not minval:
        return units
    low, high = array(minval, units.dtype), array(1 if maxval is None else maxval, units.dtype)
    return units * (high - low) + low


def _scaled(values: Any, mean: Any, stddev: Any) -> Any:
    return values * array(stddev, values.dtype) + array(mean, values.dtype)


def _chosen(logits: Any, units: Any, dtype: Any) -> Any:
    """For each row, the classes in whose shares of [0, 1) its `units` lie."""
    finite = np.isfinite(logits)
    top = np.where(finite, logits, -np.inf).max(axis=1, keepdims=True).astype(np.float64)
    with np.errstate(all="ignore"):
        edges = np.where(finite, np.exp(logits - top), 0).cumsum(axis=1)
    found = [np.searchsorted(e, u * e[-1], "right") for e, u in zip(edges, units, strict=True)]
    return np.array(found, as_dtype(dtype or int64).stored).reshape(units.shape)


def _logits(logits: Any) -> Any:
    if (found := array(logits)).ndim != 2:
        raise ValueError(f"logits must be a matrix, got the shape {found.shape}")
    return found


# From the row's generator


@with_shortcut
@op
def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = float32, seed: Any = None
) -> Any:
    sizes, kind = _sizes(shape) or None, as_dtype(dtype)
    # Most rows draw only a few numbers, and need no generator for them.
    few = draws.row.draws if seed is None and (not sizes or sizes in _FEW) else None
    if few and kind is float32:
        if sizes:
            units = np.array([few.new_seed() >> 39 for _ in range(sizes[0])], kind.stored) / 2**24
            return _spread(units, minval, maxval)
        return _spread(np.float32((few.new_seed() >> 39) / 2**24), minval, maxval)
    if not kind.is_floating:
        low, high = _integer_range(minval, maxval, kind.stored)
        if few and high - low <= 2**32:
            drawn = [low + few.new_seed() % (high - low) for _ in range(sizes[0] if sizes else 1)]
            return np.array(drawn, kind.stored) if sizes else kind.stored.type(drawn[0])
        return generator(seed).integers(low, high, sizes, kind.stored)
    if kind.size == 2:
        words = generator(seed).integers(0, 2**32, sizes, np.uint32)
        return _spread(philox.uniform(words, kind.stored), minval, maxval)
    units = generator(seed).random(sizes, kind.stored)
    return _spread(units if sizes else kind.stored.type(units), minval, maxval)


@op
def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, seed: Any = None
) -> Any:
    stored = _floating(dtype)
    values = generator(seed).standard_normal(_sizes(shape), "d" if stored == _DOUBLE else "f")
    return _scaled(values.astype(stored, copy=False), mean, stddev)


@op
def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, seed: Any = None
) -> Any:
    source = generator(seed)
    values = source.standard_normal(_sizes(shape))
    while (far := np.abs(values) >= 2).any():
        values[far] = source.standard_normal(np.count_nonzero(far))
    return _scaled(values.astype(_floating(dtype)), mean, stddev)


@op
def gamma(shape: Any, alpha: Any, beta: Any = None, dtype: Any = float32, seed: Any = None) -> Any:
    stored = _floating(dtype)
    alpha, beta = array(alpha, stored), array(1 if beta is None else beta, stored)
    sizes = [*_sizes(shape), *np.broadcast_shapes(alpha.shape, beta.shape)]
    values = generator(seed).standard_gamma(alpha, sizes).astype(stored) / beta
    return np.maximum(values, np.finfo(stored).tiny)


@op
def poisson(shape: Any, lam: Any, dtype: Any = float32, seed: Any = None) -> Any:
    rates = array(lam)
    return generator(seed).poisson(rates, [*_sizes(shape), *rates.shape]).astype(np.dtype(dtype))


@op
def shuffle(value: Any, seed: Any = None) -> Any:
    rows = array(value)
    return rows.take(generator(seed).permutation(len(rows)), 0) if rows.ndim else rows


@op
def categorical(logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None) -> Any:
    rows = _logits(logits)
    return _chosen(rows, generator(seed).random((len(rows), int(num_samples))), dtype)


class Candidates(NamedTuple):
    sampled_candidates: Any
    true_expected_count: Any
    sampled_expected_count: Any


@op
def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
) -> Any:
    classes, source, span = array(true_classes, int64), generator(seed), math.log1p(range_max)
    if classes.shape[1:] != (num_true,):
        raise ValueError(f"true_classes must have num_true columns, got the shape {classes.shape}")
    if min(num_sampled, range_max) < 1 or (unique and num_sampled > range_max):
        raise ValueError(f"cannot draw num_sampled={num_sampled} from range_max={range_max}")
    found: dict[int, int] = {}
    tries = 0
    while len(found) < num_sampled:
        drawn, tries = int(math.expm1(source.random() * span)) % range_max, tries + 1
        found[drawn if unique else tries] = drawn

    def expected(ids: Any) -> Any:
        chance = np.log1p(1 / (ids + 1)) / span
        counts = chance * tries if tries == num_sampled else -np.expm1(tries * np.log1p(-chance))
        return counts.astype(np.float32)

    sampled = np.array(list(found.values()), np.int64)
    return Candidates(sampled, expected(classes), expected(sampled))


# From Philox


def _source(seed: Any, alg: Any = None) -> Philox:
    if type(seed) is Philox:
        return seed
    if alg not in (None, "auto_select", "philox", 1, 3, *Algorithm):
        raise ValueError(f"alg must be 'philox' or 'auto_select', got {alg!r}")
    pair = array(seed)
    if pair.shape != (2,) or pair.dtype.kind not in "iu":
        raise ValueError(f"seed must be two integers, got {pair.dtype} of the shape {pair.shape}")
    return philox.from_seed(*pair.tolist())


def _whole_numbers(source: Philox, sizes: list[int], dtype: np.dtype[Any]) -> Any:
    words = source.words(math.prod(sizes) * philox.words_for(dtype))
    return words.view(f"u{dtype.itemsize}").reshape(sizes)


@op
def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = float32,
    alg: Any = None,
) -> Any:
    sizes, source, stored = _sizes(shape), _source(seed, alg), as_dtype(dtype).stored
    if as_dtype(dtype).is_floating:
        words = source.words(math.prod(sizes) * philox.words_for(stored))
        return _spread(philox.uniform(words, stored).reshape(sizes), minval, maxval)
    if minval is None and maxval is None and stored.kind in "iu" and stored.itemsize >= 4:
        return _whole_numbers(source, sizes, stored).view(stored)
    low, high = _integer_range(minval, maxval, stored)
    return np.add((_whole_numbers(source, sizes, stored) % (high - low)).astype(stored), low)


@op
def stateless_normal(
    shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, alg: Any = None
) -> Any:
    stored, count = _floating(dtype), math.prod(sizes := _sizes(shape))
    words = _source(seed, alg).words((count + count % 2) * philox.words_for(stored))
    return _scaled(philox.normal(words, stored)[:count].reshape(sizes), mean, stddev)


@op
def stateless_truncated_normal(
    shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, alg: Any = None
) -> Any:
    stored, count = _floating(dtype), math.prod(sizes := _sizes(shape))
    source, group = _source(seed, alg), 4 // philox.words_for(stored)
    exact, values = _DOUBLE if group == 2 else np.dtype(np.float32), list[Any]()
    for start in range(0, count, group):
        blocks = source.skipping(start * philox.RESERVED // 4).blocks()
        while len(values) < start + group:
            drawn = philox.normal(next(blocks), exact)
            values += drawn[np.abs(drawn) < 2].tolist()
        del values[start + group :]
    return _scaled(np.array(values[:count], stored).reshape(sizes), mean, stddev)


def _gamma(source: Philox, alpha: float) -> float:
    """By Marsaglia and Tsang's method."""
    blocks = source.blocks()

    def stream(convert: Any) -> Iterator[float]:
        while True:
            yield from convert(next(blocks), _DOUBLE)[::-1].tolist()

    units = stream(philox.uniform)
    if alpha == 1:
        return -math.log1p(-next(units))
    d = alpha + (2 / 3 if alpha < 1 else -1 / 3)
    for x in stream(philox.normal):
        if (v := (1 + x / 3 / math.sqrt(d)) ** 3) > 0:
            u = next(units)
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                break
    return float(d * v * (next(units) ** (1 / alpha) if alpha < 1 else 1))


@op
def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = float32
) -> Any:
    stored, source, sizes = _floating(dtype), _source(seed), _sizes(shape)
    beta = array(1 if beta is None else beta, stored)
    alphas = np.broadcast_arrays(array(alpha, stored), beta)[0]
    if tuple(sizes[len(sizes) - alphas.ndim :]) != alphas.shape or not (alphas > 0).all():
        raise ValueError(f"alpha must be positive, and shape must end in its shape {alphas.shape}")
    each = np.repeat(alphas.ravel(), math.prod(sizes) // max(alphas.size, 1)).tolist()
    values = [_gamma(source.skipping(n * philox.RESERVED), a) for n, a in enumerate(each)]
    found = np.array(values, stored).reshape(alphas.size, -1).T.reshape(sizes)
    return np.maximum(found / beta, np.finfo(stored).tiny)


@op
def stateless_categorical(logits: Any, num_samples: Any, seed: Any, dtype: Any = int64) -> Any:
    rows, count = _logits(logits), int(num_samples)
    units = philox.uniform(_source(seed).words(2 * len(rows) * count), _DOUBLE)
    return _chosen(rows, units.reshape(len(rows), count), dtype)


@op
def stateless_shuffle(tensor: Any, seed: Any, alg: Any = None) -> Any:
    rows = array(tensor)
    if not rows.ndim or len(rows) < 2:
        return rows
    order = list(range(len(rows)))
    steps = _source(seed, alg).words(len(rows) - 1) % np.arange(len(rows), 1, -1)
    for place, step in enumerate(steps.tolist()):
        order[place], order[place + step] = order[place + step], order[place]
    return rows[order]


@op
def split(seed: Any, num: Any = 2, alg: Any = None) -> Any:
    dtype = array(seed).dtype
    return _whole_numbers(_source(seed, alg), [int(num), 2], dtype).view(dtype)


@op
def fold_in(seed: Any, data: Any, alg: Any = None) -> Any:
    second = array(data)
    return np.array(
        [_whole_numbers(_source(seed, alg), [], second.dtype).view(second.dtype), second]
    )


class Generator:
    """Gives TensorFlow's numbers. Inside a pipeline, they follow from its seed and the row."""

    def __init__(self, copy_from: Any = None, state: Any = None, alg: Any = None) -> None:
        words = integers(state if copy_from is None else copy_from.state)
        low, high, key = (word % 2**64 for word in words)
        self._source = Philox(key, low | high << 64)
        self._identity = seeds.derive(low, high, key)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Generator:
        words = integers(seed) if np.ndim(seed) else [int(seed) >> 64 * n for n in range(3)]
        return cls(state=[0, 0, 0, *words][-3:] if len(words) < 3 else words[:3])

    @classmethod
    def from_state(cls, state: Any, alg: Any = None) -> Generator:
        return cls(state=state)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        row = draws.row.draws
        return cls.from_seed(row.new_seed() if row else int.from_bytes(os.urandom(24)))

    def reset_from_seed(self, seed: Any) -> None:
        vars(self).update(vars(self.from_seed(seed)))

    @property
    def state(self) -> Tensor:
        key, counter = self._source
        words = [counter % 2**64, (counter >> 64) % 2**64, key]
        return Tensor(np.array(words, np.uint64).view(np.int64))

    def state_dict(self) -> dict[str, Any]:
        return {"state": integers(self.state)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._source = Generator(state=state_dict["state"])._source

    def _next(self, shape: Any) -> Philox:
        source = self._source
        if row := draws.row.draws:  # From the first state: the present one tells of other calls.
            return Philox(row.new_seed(self._identity), 0)
        self._source = source.skipping(math.prod(_sizes(shape)) * philox.RESERVED)
        return source

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = float32,
        name: Any = None,
    ) -> Any:
        return stateless_uniform(shape, self._next(shape), minval, maxval, dtype)

    def uniform_full_int(self, shape: Any, dtype: Any = uint64, name: Any = None) -> Any:
        return self.uniform(shape, None, None, dtype)

    def normal(self, shape: Any, *args: Any, **kwargs: Any) -> Any:
        return stateless_normal(shape, self._next(shape), *args, **kwargs)

    def truncated_normal(self, shape: Any, *args: Any, **kwargs: Any) -> Any:
        return stateless_truncated_normal(shape, self._next(shape), *args, **kwargs)

    def make_seeds(self, count: int = 1) -> Tensor:
        keys = self.uniform_full_int([count], int64)._value
        return Tensor(np.stack([keys, np.zeros_like(keys)]))

    def split(self, count: int = 1) -> list[Generator]:
        keys = integers(self.uniform_full_int([count], int64))
        return [Generator(state=[0, 0, key]) for key in keys]


experimental = Namespace(
    f"{__name__}.experimental",
    Algorithm=Algorithm,
    Generator=Generator,
    stateless_fold_in=fold_in,
    stateless_shuffle=stateless_shuffle,
    stateless_split=split,
)
__getattr__ = out_of_scope(__name__)
