"""Kill a training run mid-epoch, resume it in a new process, and get the very same weights.

    python examples/penguins_resume.py

The pipeline, the model and the checkpoints are in penguins_train.py, the file to copy from.
"""

from pathlib import Path

from kill_and_resume import Summary, kill_and_compare
from penguins_train import EPOCHS, accuracy, load_checkpoint, train, training_batches

KILL_AFTER_STEP = 47


def summarize(checkpoint: Path) -> Summary:
    step, weights, _ = load_checkpoint(checkpoint)
    return Summary(step, weights.tobytes(), accuracy(weights))


def main() -> None:
    steps_per_epoch = sum(1 for _ in training_batches(epochs=1))
    print("Palmer penguins (CC0): Horst, Hill and Gorman; data from the Palmer Station LTER")
    print(f"CSV -> shuffle -> map -> batch -> prefetch: {EPOCHS} epochs of {steps_per_epoch} steps")
    kill_and_compare(train, summarize, steps_per_epoch, KILL_AFTER_STEP)


if __name__ == "__main__":
    main()
