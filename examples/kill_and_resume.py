"""What the demos share: train once unbroken, once killed and resumed, and compare the weights."""

import hashlib
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

# Trains to the end, from the checkpoint if it exists, and yields the number of each step taken.
Train = Callable[[Path], Iterator[int]]


class Summary(NamedTuple):
    """What a checkpoint holds."""

    step: int
    weights: bytes
    accuracy: float


def run(train: Train, checkpoint: Path, kill_after_step: int | None) -> None:
    def report(ending: str) -> None:
        print(f"   process {os.getpid()} took steps {steps[0]} to {steps[-1]}{ending}", flush=True)

    steps: list[int] = []
    for step in train(checkpoint):
        steps.append(step)
        if step == kill_after_step:
            report(", then got SIGKILL")
            # This signal cannot be caught: nothing is saved, and the prefetched batches are lost.
            os.kill(os.getpid(), signal.SIGKILL)
    report(" and finished")


def run_in_new_process(
    title: str, train: Train, checkpoint: Path, kill_after_step: int | None = None
) -> None:
    print(f"\n{title}", flush=True)
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=run, args=(train, checkpoint, kill_after_step))
    process.start()
    process.join()
    expected = 0 if kill_after_step is None else -signal.SIGKILL
    if process.exitcode != expected:
        sys.exit(f"The process ended with status {process.exitcode}, not {expected}.")


def report_weights(name: str, summary: Summary) -> str:
    """Print a line about the final weights, and return their digest."""
    digest = hashlib.sha256(summary.weights).hexdigest()
    print(f"{name:<9} weights {digest[:16]}  test accuracy {summary.accuracy:.1%}")
    return digest


def kill_and_compare(
    train: Train,
    summarize: Callable[[Path], Summary],
    steps_per_epoch: int,
    kill_after_step: int,
    slow_imports: Sequence[str] = (),
) -> None:
    # The three processes share these imports, and nothing else.
    multiprocessing.set_forkserver_preload(list(slow_imports))
    with tempfile.TemporaryDirectory() as folder:
        unbroken, resumed = Path(folder, "unbroken"), Path(folder, "resumed")
        run_in_new_process("1. An unbroken run", train, unbroken)

        epochs_done, steps_into_epoch = divmod(kill_after_step, steps_per_epoch)
        title = f"2. The same run, killed {steps_into_epoch} steps into epoch {epochs_done + 1}"
        run_in_new_process(title, train, resumed, kill_after_step)
        saved_step = summarize(resumed).step
        print(f"   its last checkpoint is from step {saved_step}: {resumed.stat().st_size} bytes")

        run_in_new_process("3. A new process resumes from that checkpoint", train, resumed)

        print()
        expected = report_weights("unbroken", summarize(unbroken))
        if report_weights("resumed", summarize(resumed)) != expected:
            sys.exit("The final weights differ.")
    print("The final weights are bit-identical.")
