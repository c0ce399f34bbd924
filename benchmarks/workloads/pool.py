"""3-D max pooling. Each system starts from the data in its own type and preferred layout.

The peers are TensorFlow, eager and with XLA, and torch, channels last and in oneDNN's layout. The
bare loop only reads the input once, on one core.
"""

import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import MIN_TIMED_SECONDS
from benchmarks.peers import BARE_LOOP
from benchmarks.workload import HEADRACE, Contender, Measurement, Metric, Speedup, Workload, require

SHAPE = (16, 32, 64, 64, 8)
WINDOW, STRIDE = 3, 2
VOLUMES_PER_SECOND = Metric("volumes/s")
PEERS = "pooling"

Volumes = NDArray[np.float32]
# The call to time, and how to turn its result into a channels-last array for the check.
Form = tuple[Callable[[], Any], Callable[[Any], Volumes]]


def make_volumes() -> Volumes:
    return np.random.default_rng(0).standard_normal(SHAPE, dtype=np.float32)


def expected(volumes: Volumes) -> Volumes:
    padded = np.pad(volumes, [(0, 0), (0, 1), (0, 1), (0, 1), (0, 0)], constant_values=-np.inf)
    result = padded[:, :-1:STRIDE, :-1:STRIDE, :-1:STRIDE].copy()
    depth, height, width = result.shape[1:4]
    for d, h, w in itertools.product(range(WINDOW), repeat=3):
        shifted = padded[:, d::STRIDE, h::STRIDE, w::STRIDE]
        np.maximum(result, shifted[:, :depth, :height, :width], out=result)
    return result


def headrace(volumes: Volumes) -> Form:
    import headrace as hr

    return lambda: hr.nn.max_pool3d(volumes, WINDOW, STRIDE, "SAME"), np.asarray


def tensorflow(volumes: Volumes, xla: bool = False) -> Form:
    import tensorflow as tf

    def pool(tensor: Any) -> Any:
        return tf.nn.max_pool3d(tensor, WINDOW, STRIDE, "SAME")

    call = tf.function(pool, jit_compile=True) if xla else pool
    return partial(call, tf.constant(volumes)), np.asarray


def pytorch(volumes: Volumes, one_dnn: bool = False) -> Form:
    import torch

    tensor = torch.from_numpy(volumes).permute(0, 4, 1, 2, 3)  # Channels last in memory.
    if one_dnn:
        tensor = tensor.contiguous().to_mkldnn()
    # For these sizes, ceil_mode gives SAME's windows without a padded copy.
    call = partial(torch.nn.functional.max_pool3d, tensor, WINDOW, STRIDE, ceil_mode=True)
    return call, lambda result: result.to_dense().permute(0, 2, 3, 4, 1).numpy()


def time_calls(call: Callable[[], Any]) -> Measurement:
    call()
    calls, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < 2 * MIN_TIMED_SECONDS:
        call()
        calls += 1
    return {VOLUMES_PER_SECOND: calls * SHAPE[0] / seconds}


def measure(build: Callable[..., Form], **options: bool) -> Measurement:
    volumes = make_volumes()
    call, to_array = build(volumes, **options)
    require(np.array_equal(to_array(call()), expected(volumes)), "wrong maxima")
    return time_calls(call)


WORKLOAD = Workload(
    description="max_pool3d of 16 x 32 x 64 x 64 x 8 float32; window 3, stride 2, SAME",
    contenders=[
        Contender(HEADRACE, "max_pool3d", partial(measure, headrace)),
        Contender("TensorFlow", "max_pool3d", partial(measure, tensorflow), PEERS),
        Contender("TensorFlow", "XLA", partial(measure, tensorflow, xla=True), PEERS),
        Contender("torch", "channels last", partial(measure, pytorch), PEERS),
        Contender("torch", "oneDNN layout", partial(measure, pytorch, one_dnn=True), PEERS),
        Contender(BARE_LOOP, "one read, one core", lambda: time_calls(make_volumes().max)),
    ],
    targets=[Speedup(1.5, PEERS, VOLUMES_PER_SECOND)],
)
