"""What prefetch and AUTOTUNE cost a pipeline that is already quick."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.epochs import Epoch
from benchmarks.images import Images, image_contender
from benchmarks.workload import HEADRACE, ROWS_PER_SECOND, Contender, Medians, Verdict, Workload
from benchmarks.workloads.pymap import scale

AUTOTUNE = -1
LEAST_SHARE = 0.7


def pipeline(images: Images, steps: str, calls: int | None, prefetch: int | None) -> Epoch:
    import headrace as hr

    dataset: Any = hr.Dataset.from_tensor_slices((images.pixels, images.labels))
    dataset = dataset.shuffle(images.rows, seed=0)
    for step in steps.split(", "):
        dataset = dataset.map(scale, calls) if step == "map" else dataset.batch(images.batch_size)
    if prefetch is not None:
        dataset = dataset.prefetch(prefetch)
    return lambda: dataset


@dataclass(frozen=True)
class KeepsSpeed:
    plain: Contender
    tuned: Contender

    def judge(self, medians: Medians) -> Verdict:
        plain, tuned = (medians[form][ROWS_PER_SECOND] for form in (self.plain, self.tuned))
        return Verdict(
            subject=self.tuned.form,
            headrace=ROWS_PER_SECOND.format(tuned),
            beside=f"without: {ROWS_PER_SECOND.format(plain)}",
            measured=f"{tuned / plain:.2f}x",
            target=f">= {LEAST_SHARE}x",
            met=tuned / plain >= LEAST_SHARE,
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
    description="the arrays data, without and with prefetch and AUTOTUNE",
    contenders=[form for group in GROUPS for form in group],
    targets=[KeepsSpeed(plain, tuned) for plain, *others in GROUPS for tuned in others],
)
