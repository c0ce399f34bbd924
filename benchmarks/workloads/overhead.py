"""Whether prefetch hides a quick pipeline behind a consumer that works for 1 ms a batch."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.epochs import Batch, Epoch
from benchmarks.images import BATCH_SIZE, Images, image_contender
from benchmarks.workload import (
    HEADRACE,
    ROWS_PER_SECOND,
    Contender,
    Measurement,
    Medians,
    Verdict,
    Workload,
)
from benchmarks.workloads.pymap import scale

AUTOTUNE = -1
STEP_SECONDS = 0.001
LEAST_SHARE = 0.9  # Of the consumer's own speed.


def consumed(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each step leaves the GIL free, as a framework does while its kernels run."""
    for batch in batches:
        yield batch
        time.sleep(STEP_SECONDS)


def measure_consumer() -> Measurement:
    steps = 500
    started = time.perf_counter()
    for _ in consumed([(None, None)] * steps):
        pass
    return {ROWS_PER_SECOND: steps * BATCH_SIZE / (time.perf_counter() - started)}


CONSUMER_ALONE = Contender(HEADRACE, "the consumer alone", measure_consumer)


def pipeline(images: Images, steps: str, calls: int | None, prefetch: int | None) -> Epoch:
    import headrace as hr

    dataset: Any = hr.Dataset.from_tensor_slices((images.pixels, images.labels))
    dataset = dataset.shuffle(images.rows, seed=0)
    for step in steps.split(", "):
        dataset = dataset.map(scale, calls) if step == "map" else dataset.batch(images.batch_size)
    if prefetch is not None:
        dataset = dataset.prefetch(prefetch)
    return lambda: consumed(dataset)


@dataclass(frozen=True)
class Hidden:
    plain: Contender
    prefetching: Contender

    def judge(self, medians: Medians) -> Verdict:
        compared = CONSUMER_ALONE, self.plain, self.prefetching
        alone, plain, ours = (medians[form][ROWS_PER_SECOND] for form in compared)
        return Verdict(
            subject=self.prefetching.form,
            headrace=ROWS_PER_SECOND.format(ours),
            beside=f"consumer alone: {ROWS_PER_SECOND.format(alone)}; "
            f"no prefetch: {plain / alone:.2f}x",
            measured=f"{ours / alone:.2f}x",
            target=f">= {LEAST_SHARE}x",
            met=ours / alone >= LEAST_SHARE,
        )


def forms(steps: str) -> list[Contender]:
    settings = {"": (None, None), "; prefetch(2)": (None, 2), "; AUTOTUNE": (AUTOTUNE, AUTOTUNE)}
    return [
        image_contender(
            HEADRACE,
            steps + name,
            partial(pipeline, steps=steps, calls=calls, prefetch=prefetch),
            scaled="map" in steps,
        )
        for name, (calls, prefetch) in settings.items()
    ]


GROUPS = [forms(steps) for steps in ("batch", "batch, map", "map, batch")]

WORKLOAD = Workload(
    description="the arrays data, behind a consumer that works for 1 ms a batch",
    contenders=[CONSUMER_ALONE, *(form for group in GROUPS for form in group)],
    targets=[Hidden(plain, other) for plain, *others in GROUPS for other in others],
)
