"""One system's turn at one workload, in a process of its own."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.workload import Measurement

TIMEOUT_SECONDS = 600


class TurnFailedError(Exception):
    """A system crashed, hung or gave a wrong result."""


def take_turn(workload: str, system: str) -> list[Measurement]:
    """Measure each of the system's contenders once, in the order that the workload lists them."""
    with tempfile.TemporaryDirectory() as folder:
        # The peers print freely, so the figures come back in a file.
        output = Path(folder, "measurements")
        try:
            subprocess.run(
                [sys.executable, "-m", __name__, workload, system, output],
                cwd=Path(__file__).parent.parent,
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
                check=True,
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            details = (error.stderr or b"").decode(errors="replace")
            raise TurnFailedError(f"{system} failed at {workload}: {error}\n{details}") from error
        measurements: list[Measurement] = pickle.loads(output.read_bytes())
        return measurements


def main(workload: str, system: str, output: str) -> None:
    measurements = []
    for contender in workloads.load(workload).contenders_of(system):
        print(f"measuring {system}: {contender.form}", file=sys.stderr)
        measurements.append(contender.measure())
    Path(output).write_bytes(pickle.dumps(measurements))


if __name__ == "__main__":
    main(*sys.argv[1:])
