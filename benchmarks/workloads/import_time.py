"""How long the import statement takes in a new interpreter.

Bytecode is cached, as after `pip install`.
"""

import os
import statistics
import subprocess
import sys
from functools import partial

from benchmarks.peers import DATALOADER, GRAIN, TF_DATA
from benchmarks.workload import HEADRACE, SECONDS, Contender, Limit, Measurement, Workload

NUMPY = "NumPy"
MIN_TIMED_SECONDS = 1.0

PROGRAM = """
import time
started = time.perf_counter()
{statement}
print(time.perf_counter() - started)
"""


def time_import(statement: str) -> Measurement:
    command = [sys.executable, "-c", PROGRAM.format(statement=statement)]
    # pip compiles the peers to bytecode. An editable headrace must be allowed to cache its own,
    # or every sample would time the compiler.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    samples: list[float] = []
    while sum(samples) < MIN_TIMED_SECONDS:
        samples.append(float(subprocess.check_output(command, env=environment).split()[-1]))
    return {SECONDS: statistics.median(samples)}


STATEMENTS = {
    HEADRACE: "from headrace import Dataset",
    NUMPY: "import numpy",
    DATALOADER: "from torch.utils.data import DataLoader",
    TF_DATA: "import tensorflow",
    GRAIN: "from grain import MapDataset",
}

WORKLOAD = Workload(
    description="importing the library in a new interpreter",
    contenders=[
        Contender(system, statement, partial(time_import, statement))
        for system, statement in STATEMENTS.items()
    ],
    targets=[Limit("time beyond NumPy's", SECONDS, 0.1, baseline=NUMPY)],
)
