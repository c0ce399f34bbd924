"""Pooling's values, against a model that looks at every window."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr
from headrace._core.data import _native
from headrace._core.data.host import Host
from headrace.nn import pooling

FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}
DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
KINDS = ["max", "avg"]
HUGE = [10**9, 2**63, 10**30]


def function(kind, rank):
    return getattr(hr.nn, f"{kind}_pool{rank}d")


def windows(size, window, stride, padding):
    if padding == "SAME":
        total = max((-(-size // stride) - 1) * stride + window - size, 0)
        padding = total // 2, total - total // 2
    before, after = (0, 0) if padding == "VALID" else padding
    starts = range(-before, size + after - window + 1, stride)
    return [slice(max(start, 0), min(start + window, size)) for start in starts]


def model(kind, x, window, strides, padding):
    paddings = [padding] * len(window) if isinstance(padding, str) else padding
    axes = list(map(windows, x.shape[1:-1], window, strides, paddings))
    spatial = tuple(range(1, x.ndim - 1))
    result = np.empty((len(x), *map(len, axes), x.shape[-1]), x.dtype)
    for place in np.ndindex(*map(len, axes)):
        part = x[:, *(axis[i] for axis, i in zip(axes, place, strict=True))]
        if kind == "max":
            result[:, *place] = part.max(spatial)
        elif x.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                result[:, *place] = part.mean(spatial, dtype=np.float64)
        else:
            sums, count = part.astype(object).sum(spatial), math.prod(part.shape[1:-1])
            floors, rests = sums // count, sums % count
            result[:, *place] = floors + (2 * rests + floors % 2 > count)  # Halves go to even.
    return result


def random_array(shape, dtype, seed=0, special=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind != "f":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    x = (rng.integers(-999, 999, shape) / 8).astype(dtype)  # Sums are exact in any order.
    x.flat[rng.integers(x.size, size=special)] = rng.choice([np.nan, np.inf, -np.inf], special)
    return x


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_matches_the_model(kind, rank, data):
    def draw(least, most):
        return data.draw(st.integers(least, most))

    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    sizes = [draw(1, {1: 70, 2: 20, 3: 9}[rank]) for _ in range(rank)]
    shape = (draw(1, 2), *sizes, pick(1, 2, 3, 5, 8, 35))
    x = random_array(shape, pick(*DTYPES), draw(0, 999), special=draw(0, 3))
    padding = given_padding = pick(
        "SAME", "VALID", "pairs" if kind == "max" and rank < 3 else "SAME"
    )
    window = [draw(1, size if padding == "VALID" else pick(4, 2 * size + 2)) for size in sizes]
    strides = [pick(1, 1, 2, 3, 5, 11) for _ in sizes]
    first = pick(False, True)
    if padding == "pairs":
        padding = []
        for size, k in zip(sizes, window, strict=True):
            before = draw(1 if k > 1 else 0, k - 1)
            padding.append((before, draw(max(k - size - before, 0), k - 1)))
        given_padding = [(0, 0), (0, 0), *padding] if first else [(0, 0), *padding, (0, 0)]
    source = np.moveaxis(x, -1, 1) if first else x
    result = function(kind, rank)(source, window, strides, given_padding, FORMATS[rank][first])
    assert_same(
        np.moveaxis(result, 1, -1) if first else result, model(kind, x, window, strides, padding)
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "window", "strides"),
    [
        ((3, 9000, 8), [3], [2]),
        ((1, 9000, 3), [37], [3]),
        ((1, 900, 70), [21], [1]),
        ((2, 70, 130, 24), [3, 4], [2, 3]),
        ((1, 90, 100, 40), [9, 10], [1, 2]),
        ((1, 60, 20, 22, 48), [6, 3, 2], [1, 2, 3]),
        ((1, 5, 30, 70, 130), [2, 1, 3], [2, 4, 2]),
        ((1, 5, 9, 400, 64), [3, 3, 3], [2, 2, 2]),
    ],
)
def test_arrays_of_many_tiles(kind, shape, window, strides):
    x = random_array(shape, "f4", special=20)
    result = function(kind, len(window))(x, window, strides, "SAME")
    assert_same(result, model(kind, x, window, strides, "SAME"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("window", [[3, 3, 3], [2, 2, 2], [3, 2, 1], [1, 3, 4]])
def test_small_windows_over_long_rows(kind, dtype, window):
    for shape, strides in ((1, 7, 8, 13, 32), [2, 2, 2]), ((2, 4, 45, 101, 3), [2, 1, 1]):
        x = random_array(shape, dtype, special=40)
        result = function(kind, 3)(x, window, strides, "SAME")
        assert_same(result, model(kind, x, window, strides, "SAME"))


@pytest.mark.parametrize("window", [3, 11])
def test_the_number_of_threads_changes_no_bit(window, monkeypatch):
    x = np.random.default_rng(0).standard_normal((1, 400, 300, 8))
    results = set()
    for threads in (1, 2, 7):
        monkeypatch.setattr(pooling, "host", lambda threads=threads: Host(threads, 1 << 32))
        results.add(hr.nn.avg_pool2d(x, window, 1, "SAME").tobytes())
    assert len(results) == 1


def test_padding_does_not_count_in_an_average():
    assert hr.nn.avg_pool1d([[[2.0], [8.0]]], 3, 2, "SAME").tolist() == [[[5.0]]]


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8"])
def test_integer_averages_round_to_even_and_never_overflow(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([1, 2, 2, 3, -1, -2, -2, -3, high, high, low, low], dtype).reshape(1, -1, 1)
    assert hr.nn.avg_pool1d(x, 2, 2, "VALID").ravel().tolist() == [2, 2, -2, -2, high, low]


def test_nan_spreads_and_minus_infinity_stays():
    x = np.array([np.nan, 1, 1, np.nan, -np.inf, -np.inf, -np.inf]).reshape(1, -1, 1)
    assert_same(
        hr.nn.max_pool1d(x, 2, 2, "SAME").ravel(), np.array([np.nan, np.nan, -np.inf, -np.inf])
    )


@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_an_outlier_affects_only_its_own_windows(outlier, channels):
    x = np.ones((1, 2000, channels), np.float32)
    x[0, 500] = outlier
    changed = hr.nn.avg_pool1d(x, 101, 1, "SAME")[0, :, 0] != 1
    assert np.flatnonzero(changed).tolist() == list(range(450, 551))


@pytest.mark.parametrize("huge", HUGE)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_huge_windows_and_strides(kind, rank, huge):
    x = random_array((2, *(4, 5, 6)[:rank], 2), "f4")
    for window, stride in [(huge, 1), (huge, 2), (2, huge), (huge, huge)]:
        expected = model(kind, x, [window] * rank, [stride] * rank, "SAME")
        assert_same(function(kind, rank)(x, window, stride, "SAME"), expected)


def test_a_wide_window_over_a_long_input():
    # Reading every window would take 10**12 steps.
    size, reach = 2_000_000, 500_000
    x = np.arange(size, dtype=np.float64)
    first, last = np.maximum(x - reach, 0), np.minimum(x + reach, size - 1)
    for kind, expected in [("max", last), ("avg", (first + last) / 2)]:
        assert_same(function(kind, 1)(x[None, :, None], 2 * reach + 1, 1, "SAME").ravel(), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_any_layout_of_the_input(kind):
    x = random_array((2, 6, 7, 3), "f4")
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    read_only = np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)
    strided = np.repeat(x[:, ::-1], 2, axis=2)[:, ::-1, ::2]
    for form in (x, unaligned, read_only, strided, x.astype(">f4"), np.asfortranarray(x)):
        for window in (1, 3):
            result = function(kind, 2)(form, window, 1, "SAME")
            assert_same(result, model(kind, x, [window] * 2, [1, 1], "SAME"))
            assert result.flags.writeable and not np.shares_memory(result, form)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_arrays_of_other_libraries(library):
    x = random_array((2, 6, 7, 3), "f4")
    result = hr.nn.max_pool2d(pytest.importorskip(library).asarray(x), 2, 2, "SAME")
    assert type(result) is np.ndarray
    assert_same(result, model("max", x, [2, 2], [2, 2], "SAME"))


@pytest.mark.parametrize("shape", [(0, 4, 4, 2), (2, 4, 4, 0), (2, 0, 4, 2)])
def test_empty_inputs(shape):
    result = hr.nn.avg_pool2d(np.zeros(shape, np.float16), 3, 2, "SAME")
    assert_same(result, np.zeros((shape[0], shape[1] // 2, 2, shape[3]), np.float16))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("kind", "prefix"), [("max", "Max"), ("avg", "Average")])
def test_layers(kind, prefix, rank):
    layer = getattr(hr.nn, f"{prefix}Pooling{rank}D")
    x = random_array((2, *(5, 6, 7)[:rank], 3), "f4")
    assert_same(layer()(x), model(kind, x, [2] * rank, [2] * rank, "VALID"))
    window = (3, 2, 4)[:rank]
    result = layer(window, 1, "Same", "channels_first")(np.moveaxis(x, -1, 1))
    assert_same(np.moveaxis(result, 1, -1), model(kind, x, window, [1] * rank, "SAME"))


@pytest.mark.parametrize("width", [(0, 0, 1), (1, -1, 2), (1, 0, 0), (4, 0, 1), (1, 2**63 - 1, 1)])
def test_the_kernel_refuses_windows_outside_the_input(width):
    source, target = np.zeros((1, 1, 1, 4, 1)), np.zeros((1, 1, 1, 2, 1))
    with pytest.raises(IndexError, match="out of range"):
        _native.pool(source, target, np.array([(1, 0, 1), (1, 0, 1), width], np.int64), False, 1)
