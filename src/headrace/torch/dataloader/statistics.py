"""A loader's times and counts."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from headrace._core.stats.profile import Profile, SourceCount, Timing, advice_if_idle


@dataclass
class Tally:
    began: float = 0.0
    steps: int = 0
    rows: int = 0
    first_wait: float = 0.0
    waited: float = 0.0
    sampling: float = 0.0
    reading: float = 0.0
    collating: float = 0.0
    # The indices of the last two batches, since Accelerate holds one back.
    latest: Any = ()
    before: Any = ()

    def profile(self, source: str, length: int | None, workers: int) -> Profile:
        seconds = perf_counter() - self.began if self.began else 0.0
        where = f"summed over {workers} workers" if workers else "in the training process"
        stages = (
            Timing("sampler", self.sampling, self.rows, 0, "in the training process"),
            Timing(source, self.reading, self.rows, 0, where),
            Timing("collate_fn", self.collating, self.rows, 0, where),
        )
        shares = 1, workers or 1, workers or 1
        slowest, _ = max(zip(stages, shares, strict=True), key=lambda it: it[0].seconds / it[1])
        if idle := advice_if_idle(self.steps, seconds, self.waited):
            advice = idle
        elif slowest is stages[0]:
            advice = "let the sampler do less for each index; workers cannot take that over"
        else:
            advice = "raise num_workers" + ", or read a batch at once in __getitems__" * (
                slowest is stages[1]
            )
        sources = {source: SourceCount(self.rows, self.rows / length if length else 0.0, 0)}
        figures = self.steps, seconds, self.first_wait
        return Profile(stages, *figures, slowest, advice, waited=self.waited, sources=sources)
