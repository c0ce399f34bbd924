"""Pre-train on two ranks, get killed, resume on four, and then go on with other weights.

pip install "tokenizers<1"
python examples/gpt_pretrain.py

It downloads GPT-2's tokenizer. Every global batch is compared with that of one unbroken process.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import gpt_train
import torch.distributed.checkpoint as dcp
from gpt_corpus import CREDIT, write_corpus

import headrace as hr

STEPS = 20
NEW_WEIGHTS = {"code": 0.9, "manual": 0.1}


def torchrun(ranks: int, *arguments: object) -> list[dict[str, Any]]:
    """Run gpt_train.py on this machine, and return what it says of each step."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [gpt_train.__file__, *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    run = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True)
    steps = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
    was_killed = "--die-after" in arguments and "SIGKILL" in run.stderr
    if run.returncode and not was_killed:
        sys.exit(run.stderr)
    first, last = steps[0], steps[-1]
    print(
        f"{ranks} ranks took steps {first['step']} to {last['step']}, with a loss from "
        f"{first['loss']:.2f} to {last['loss']:.2f}" + ", and got SIGKILL" * was_killed
    )
    return steps


def first_row_allowed(folder: Path, checkpoint: str) -> int:
    """Try a stage that is too early. One process sees all partitions, and so gets the answer."""
    loader = gpt_train.batches(folder, [(1, NEW_WEIGHTS)], 1, 0).to_torch()
    try:
        with warnings.catch_warnings(action="ignore"):  # That there is no process group.
            dcp.load({"loader": loader}, checkpoint_id=folder / checkpoint)
    except hr.CheckpointError as error:
        print(f"A stage from row 1 is refused: {error}")
        return int(re.findall(r"at row (\d+)", str(error))[0])
    raise AssertionError("the state fits a mixture that it cannot have come from")


def unbroken(folder: Path, later_stages: list[Any]) -> list[list[int]]:
    return list(
        map(gpt_train.row_checksums, gpt_train.batches(folder, later_stages, 1, 0).take(STEPS))
    )


def main(folder: Path) -> None:
    print(CREDIT)
    write_corpus(folder)
    taken = torchrun(2, folder, STEPS, "--die-after", 7) + torchrun(4, folder, 10)
    stages = [(first_row_allowed(folder, "step-000010"), NEW_WEIGHTS)]
    taken += torchrun(2, folder, STEPS, "--later-stages", json.dumps(stages))

    staged, unchanged = unbroken(folder, stages), unbroken(folder, [])
    equal = sum(step["rows"] == staged[step["step"] - 1] for step in taken)
    print(f"{equal} of {len(taken)} global batches equal those of one unbroken process")
    changed = [n + 1 for n in range(STEPS) if staged[n] != unchanged[n]]
    print(f"The new weights show from step {changed[0]} on")
    sys.exit(equal != len(taken))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
