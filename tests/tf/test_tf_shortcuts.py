"""A shortcut gives each bit that the Python function gives, and leaves every fault to it."""

import random

import numpy as np
import pytest

import headrace.tensorflow as tf
from headrace._core.data import _native
from headrace.tensorflow import draws

CASES = 60
DTYPES = [tf.bool, tf.uint8, tf.int32, tf.int64, tf.float32, tf.float64, tf.int16, tf.float16]
ODD_FLOATS = [0.0, -0.0, 0.5, 2.0, -1.0, 255.5, 2.0**31, 2.0**63, 1e300, np.inf, np.nan]


class Maker(random.Random):
    """Arguments that mostly fit each other. Shortcuts decline the `kind` Variable."""

    def __init__(self, seed, kind):
        super().__init__(seed)
        self.kind, self.dtype = kind, self.choice(DTYPES)
        self.shape = self.sizes(self.choice([0, 1, 1, 1, 2, 2, 3]))

    def rarely(self):
        return self.random() < 0.08

    def sizes(self, rank):
        return [0 if self.random() < 0.02 else self.choice([1, 2, 3, 4, 9]) for _ in range(rank)]

    def held(self, values):
        if values.ndim and self.random() < 0.3:
            layouts = (
                np.repeat(values, 2, -1)[..., ::2],
                values[::-1].copy()[::-1],
                values.T.copy().T,
            )
            values = self.choice(layouts)
        tensor = self.kind(0)
        tensor._value = values[()] if self.random() < 0.7 else values
        return tensor

    def tensor(self, shape=None, dtype=None):
        shape = self.shape if shape is None else shape
        shape = self.sizes(self.randrange(3)) if self.rarely() else shape
        dtype = self.choice(DTYPES) if self.rarely() else dtype or self.dtype
        size, rng = int(np.prod(shape)), np.random.default_rng(self.getrandbits(32))
        values = rng.normal(self.choice([0, 100]), 30, size)
        if dtype.is_bool:
            values = rng.integers(2, size=size)
        elif self.random() < 0.3 and dtype.is_floating:
            values = rng.choice(ODD_FLOATS, size)
        elif self.random() < 0.3 and dtype.is_integer:
            values = rng.choice([0, 1, dtype.min, dtype.max], size)
        return self.held(values.astype(dtype.stored).reshape(shape))

    def operand(self):
        numbers = [0, 1, -1, 2, 7, 300, 2**31, 2**70, True, *ODD_FLOATS]
        return self.choice([self.tensor(), self.tensor(), self.tensor([]), self.choice(numbers)])

    def indices(self, values):
        return self.held(np.array(values, self.choice(["i4", "i4", "i8", "i8", "i2"])))

    def integer(self, least, most):
        number = self.choice([-1, -9, most + 1]) if self.rarely() else self.randint(least, most)
        return self.indices(number) if self.random() < 0.3 else number

    def vector(self, values):
        mixed = [self.choice([value, self.indices(value)]) for value in values]
        return self.choice([values, tuple(values), mixed, self.indices(values)])

    def axis(self):
        return self.integer(-len(self.shape), len(self.shape))

    def places(self, count, limit):
        return [self.randint(-self.rarely(), limit) for _ in range(count)]

    def rows(self):
        return self.shape[0] if self.shape else 1

    def image(self):
        return self.tensor([*self.sizes(2), self.choice([1, 3, 3, 4, 5])])


def joined(m):
    shapes = [list(m.shape) for _ in range(m.randint(1, 3))]
    if shapes[0]:
        shapes[0][axis := m.randrange(len(m.shape))] = m.randrange(4)
    return tf.concat(list(map(m.tensor, shapes)), axis=axis if m.shape else 0)


def uniform(m):
    ends = m.choice([(), (0, 5), (-3, 2**31 - 1), (0.1, 0.7), (0.5,), (4, 4), (m.tensor([]), 200)])
    dtype = m.choice([tf.float32, tf.int32, tf.int64, tf.float64])
    function = general_too(tf.random.uniform, m)
    return function(m.vector(m.choice([[], [1], [4], [5], [2, 2]])), *ends, dtype=dtype)


def general_too(function, m):
    """For an operation that may be given no tensor at all."""
    return function if m.kind is tf.Tensor else function.__wrapped__


CALLS = {
    "boolean_mask": lambda m: tf.boolean_mask(m.tensor(), m.tensor([m.rows()], tf.bool)),
    "cast": lambda m: tf.cast(m.tensor(), dtype=m.choice(DTYPES), name="x"),
    "concat": joined,
    "cumsum": lambda m: tf.cumsum(m.tensor(), *m.choice([(), (m.axis(),), (0, True)])),
    "expand_dims": lambda m: tf.expand_dims(m.tensor(), m.axis()),
    "flip_left_right": lambda m: tf.image.flip_left_right(m.image()),
    "gather": lambda m: tf.gather(
        m.tensor(), m.choice([m.integer(0, 1), m.indices([m.places(3, m.rows())] * 2)])
    ),
    "one_hot": lambda m: tf.one_hot(m.indices(m.choice([2, m.places(3, 5)])), m.integer(0, 5)),
    "ones": lambda m: general_too(tf.ones, m)(m.vector(m.shape), m.dtype),
    "ones_like": lambda m: tf.ones_like(m.tensor(), m.choice([None, *DTYPES])),
    "pad": lambda m: tf.pad(m.tensor(), [m.vector(m.places(2, 2)) for _ in m.shape]),
    "range": lambda m: general_too(tf.range, m)(
        *[m.integer(*ends) for ends in [(-2, 4), (2, 20), (0, 3)][: m.randint(1, 3)]],
        dtype=m.choice([None, None, tf.int32, tf.int64, tf.float32]),
    ),
    "reshape": lambda m: tf.reshape(m.tensor(), m.vector([m.randint(-2, 3), *m.shape[:0:-1]])),
    "resize_with_crop_or_pad": lambda m: tf.image.resize_with_crop_or_pad(
        m.image(), m.integer(1, 9), target_width=m.integer(1, 9)
    ),
    "segment_sum": lambda m: tf.math.segment_sum(
        m.tensor(), m.indices(sorted(m.places(m.rows(), 4), reverse=m.rarely()))
    ),
    "shape": lambda m: tf.shape(m.tensor()),
    "stack": lambda m: tf.stack([m.tensor(), m.operand(), m.tensor()], *m.choice([(), [m.axis()]])),
    "uniform": uniform,
    "unsorted_segment_sum": lambda m: tf.math.unsorted_segment_sum(
        m.tensor(), m.indices(m.places(m.rows(), 3)), m.integer(3, 6)
    ),
    "where": lambda m: tf.where(m.tensor(dtype=tf.bool), *m.sample([m.tensor(), m.operand()], 2)),
    "zeros": lambda m: general_too(tf.zeros, m)(m.vector(m.shape)),
    "zeros_like": lambda m: tf.zeros_like(m.tensor()),
}
UNARY = "abs negative logical_not sqrt exp log log1p sin tanh floor rint is_nan square sign"
BINARY = """add subtract multiply truediv floordiv mod pow maximum minimum less greater_equal equal
    not_equal logical_and logical_xor truncatemod"""


def unary(name):
    return lambda m: getattr(tf.math, name)(m.tensor())


def binary(name):
    return lambda m: getattr(tf.math, name)(*m.sample([m.tensor(), m.operand()], 2))


CALLS |= {name: unary(name) for name in UNARY.split()}
CALLS |= {name: binary(name) for name in BINARY.split()}


def outcome(call, seed, kind):
    draws.row.draws = draws.RowDraws(lambda: (1, 2), seed)
    try:
        values = np.asarray(call(Maker(seed, kind))._value)
    except (TypeError, ValueError, OverflowError, tf.errors.OpError):
        return "refused"
    finally:
        draws.row.draws = None
    return values.dtype, values.shape, values.tobytes()


def test_every_shortcut_has_cases():
    assert _native.SHORTCUTS.keys() <= CALLS.keys()


@pytest.mark.parametrize("name", CALLS)
@np.errstate(all="ignore")
def test_a_shortcut_changes_nothing(name):
    outcomes = [outcome(CALLS[name], seed, tf.Tensor) for seed in range(CASES)]
    assert outcomes == [outcome(CALLS[name], seed, tf.Variable) for seed in range(CASES)]
    assert set(outcomes) != {"refused"}
