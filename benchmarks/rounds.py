"""Runs a workload's systems in turns, and takes the medians."""

import statistics
import sys
from dataclasses import dataclass

from benchmarks import workloads
from benchmarks.turn import take_turn
from benchmarks.workload import Contender, Measurement, Medians, Verdict, Workload


@dataclass(frozen=True)
class Result:
    name: str
    workload: Workload
    rounds: dict[Contender, list[Measurement]]

    @property
    def medians(self) -> Medians:
        return {
            contender: {
                metric: statistics.median(measurement[metric] for measurement in measurements)
                for metric in measurements[0]
            }
            for contender, measurements in self.rounds.items()
        }

    @property
    def verdicts(self) -> list[Verdict]:
        return [target.judge(self.medians) for target in self.workload.targets]


def run_rounds(name: str, rounds: int) -> Result:
    workload = workloads.load(name)
    result = Result(name, workload, {contender: [] for contender in workload.contenders})
    for number in range(1, rounds + 1):
        print(f"{name}: round {number} of {rounds}", file=sys.stderr)
        for system in workload.systems:
            measurements = take_turn(name, system)
            contenders = workload.contenders_of(system)
            for contender, measurement in zip(contenders, measurements, strict=True):
                result.rounds[contender].append(measurement)
    return result
