"""Kill a training run mid-epoch, resume it in a new process, and get the very same weights.

    python examples/penguins_resume.py

The pipeline, the model and the checkpoints are in penguins_train.py, the file to copy from.
"""

import hashlib
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

from penguins_train import EPOCHS, accuracy, load_checkpoint, train, training_batches

KILL_AFTER_STEP = 47


def run(checkpoint: Path, kill_after_step: int | None) -> None:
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


def run_in_new_process(title: str, checkpoint: Path, kill_after_step: int | None = None) -> None:
    print(f"\n{title}", flush=True)
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=run, args=(checkpoint, kill_after_step))
    process.start()
    process.join()
    expected = 0 if kill_after_step is None else -signal.SIGKILL
    if process.exitcode != expected:
        sys.exit(f"The process ended with status {process.exitcode}, not {expected}.")


def report_weights(name: str, checkpoint: Path) -> str:
    """Print a line about the final weights, and return their digest."""
    _, weights, _ = load_checkpoint(checkpoint)
    digest = hashlib.sha256(weights.tobytes()).hexdigest()
    print(f"{name:<9} weights {digest[:16]}  test accuracy {accuracy(weights):.1%}")
    return digest


def main() -> None:
    steps_per_epoch = sum(1 for _ in training_batches(epochs=1))
    print("Palmer penguins (CC0): Horst, Hill and Gorman; data from the Palmer Station LTER")
    print(f"CSV -> shuffle -> map -> batch -> prefetch: {EPOCHS} epochs of {steps_per_epoch} steps")

    with tempfile.TemporaryDirectory() as folder:
        unbroken, resumed = Path(folder, "unbroken.json"), Path(folder, "resumed.json")
        run_in_new_process("1. An unbroken run", unbroken)

        epochs_done, steps_into_epoch = divmod(KILL_AFTER_STEP, steps_per_epoch)
        title = f"2. The same run, killed {steps_into_epoch} steps into epoch {epochs_done + 1}"
        run_in_new_process(title, resumed, KILL_AFTER_STEP)
        saved_step, _, _ = load_checkpoint(resumed)
        print(f"   its last checkpoint is from step {saved_step}: {resumed.stat().st_size} bytes")

        run_in_new_process("3. A new process resumes from that checkpoint", resumed)

        print()
        if report_weights("unbroken", unbroken) != report_weights("resumed", resumed):
            sys.exit("The final weights differ.")
    print("The final weights are bit-identical.")


if __name__ == "__main__":
    main()
