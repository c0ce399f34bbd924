"""What pooling refuses, at all twelve entry points."""

import re

import numpy as np
import pytest

import headrace as hr

RANKS = (1, 2, 3)
FUNCTIONS = [(f"{kind}_pool{rank}d", rank) for kind in ("max", "avg") for rank in RANKS]
LAYERS = [(f"{kind}Pooling{rank}D", rank) for kind in ("Max", "Average") for rank in RANKS]
IMAGE = np.zeros((1, 4, 4, 1), np.float32)


def ones(rank):
    return np.ones((1, *[4] * rank, 1), np.float32)


def bad_sizes(rank):
    items = [0, -2, 1.5, 2.0, float("nan"), float("inf"), True, np.True_, "2"]
    lists = [[2] * (rank - 1) + [item] for item in [*items, None, [2]]]
    return [*items, *lists, [], [2] * (rank + 1), {2}, np.array(0)]


def refuses(name, value):
    return pytest.raises(ValueError, match=f"^{name} .*{re.escape(repr(value))}")


@pytest.mark.parametrize(("name", "rank"), FUNCTIONS)
def test_functions_refuse_bad_arguments(name, rank):
    pool, x = getattr(hr.nn, name), ones(rank)
    for value in [*bad_sizes(rank), None, [2] * (rank + 2)]:
        with refuses("ksize", value):
            pool(x, value, 1, "SAME")
        with refuses("strides", value):
            pool(x, 2, value, "SAME")
    for value in (5, 10**30, [1] * (rank - 1) + [5]):
        with refuses("ksize", value):
            pool(x, value, 1, "VALID")
    for value in ("FULL", None, 1, [[0, 0]]):
        with refuses("padding", value):
            pool(x, 2, 1, value)
    with refuses("data_format", "NC"):
        pool(x, 2, 1, "SAME", "NC")
    with refuses("input", x[0].shape):
        pool(x[0], 2, 1, "SAME")


@pytest.mark.parametrize(("name", "rank"), LAYERS)
def test_layers_refuse_bad_arguments_when_constructed(name, rank):
    layer = getattr(hr.nn, name)
    for value in [*bad_sizes(rank), None]:
        with refuses("pool_size", value):
            layer(strides=1, pool_size=value)
    for value in bad_sizes(rank):
        with refuses("strides", value):
            layer(2, value)
    for argument in ("padding", "data_format"):
        with refuses(argument, "Full"):
            layer(2, **{argument: "Full"})
    too_large = layer(5)
    with refuses("pool_size", 5):
        too_large(ones(rank))


@pytest.mark.parametrize("height", [[-1, 0], [2, 0], [0.5, 0], [1], [1, 1, 1], 1, [2**31, 0]])
def test_bad_explicit_padding(height):
    padding = [[0, 0], height, [0, 0], [0, 0]]
    with refuses("padding", padding):
        hr.nn.max_pool2d(IMAGE, 2, 1, padding)


def test_channels_cannot_be_padded():
    with pytest.raises(ValueError, match="0 for the batch and the channels"):
        hr.nn.max_pool2d(IMAGE, 2, 1, [[0, 0], [0, 0], [0, 0], [1, 0]])


@pytest.mark.parametrize("dtype", [bool, complex, object, "U1", "m8[s]"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="input must hold"):
        hr.nn.max_pool2d(np.zeros(IMAGE.shape, dtype), 2, 2, "SAME")


def test_a_mask_is_not_dropped():
    with pytest.raises(TypeError, match="masked"):
        hr.nn.max_pool2d(np.ma.masked_equal(IMAGE, 0), 2, 2, "SAME")


def test_what_cannot_fit_in_memory_is_refused():
    with pytest.raises(hr.MemoryBudgetError, match="a copy of input"):
        hr.nn.max_pool2d(np.broadcast_to(0.0, (1, 10**8, 10**8, 1)), 2, 2, "SAME")
    with pytest.raises(hr.MemoryBudgetError, match="a result of shape"):
        hr.nn.max_pool2d(IMAGE, 10**9, 1, [[0, 0], *[[10**9 - 1] * 2] * 2, [0, 0]])
