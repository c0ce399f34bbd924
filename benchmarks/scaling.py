"""What the workloads on processes and Ray share."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.workload import ROWS_PER_SECOND, Contender, Medians, Metric, Verdict

ON_RAY = "headrace on Ray"
RAY_DATA = "Ray Data"


@contextlib.contextmanager
def local_ray() -> Iterator[None]:
    """A new Ray that stays on this machine, started in the same way for every system."""
    # Ray Data would otherwise collect usage figures, and ask a Prometheus server for more.
    os.environ["RAY_DATA_USAGE_DISABLED"] = "1"
    os.environ["RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED"] = "1"
    from headrace._core.workers.ray.cluster import connect, loopback_only, ray

    connect(address="local")
    try:
        with loopback_only():
            yield
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class Ratio:
    """One contender beside the fastest of `others`, with no target."""

    subject: str
    contender: Contender
    others: Sequence[Contender]
    metric: Metric = ROWS_PER_SECOND

    def judge(self, medians: Medians) -> Verdict:
        fastest = max(self.others, key=lambda other: medians[other][self.metric])
        ours, theirs = medians[self.contender][self.metric], medians[fastest][self.metric]
        return Verdict(
            subject=self.subject,
            headrace=self.metric.format(ours),
            beside=f"{fastest.system} {self.metric.format(theirs)}",
            measured=f"{ours / theirs:.2f}x",
            target="",
            met=None,
        )
