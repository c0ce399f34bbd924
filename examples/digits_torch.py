"""Train on real digits in PyTorch, get killed mid-epoch, and resume to the very same weights.

python examples/digits_torch.py
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from digits_data import CREDIT, held_out, training_batches
from kill_and_resume import Summary, kill_and_compare
from torch import nn

EPOCHS = 5
LEARNING_RATE = 0.1
CHECKPOINT_EVERY = 25
KILL_AFTER_STEP = 113


def new_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def train(checkpoint: Path) -> Iterator[int]:
    """Train to the end, from `checkpoint` if it exists. Yields the number of each step taken."""
    torch.set_num_threads(1)  # The model is too small to gain from more.
    model, loader = new_model(), training_batches().prefetch(2).to_torch()
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    def save(epoch: int, step: int) -> None:
        states = {name: part.state_dict() for name, part in parts.items()}
        partial = checkpoint.with_suffix(".partial")
        torch.save({"epoch": epoch, "step": step, **states}, partial)
        partial.replace(checkpoint)  # In one move, so that a kill never leaves half a file.

    first_epoch = step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        first_epoch, step = saved["epoch"], saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(first_epoch, EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            step += 1
            if step % CHECKPOINT_EVERY == 0:
                save(epoch, step)
            yield step
    save(EPOCHS, step)


def summarize(checkpoint: Path) -> Summary:
    saved, model = torch.load(checkpoint), new_model()
    model.load_state_dict(saved["model"])
    ((images, labels),) = held_out().to_torch()
    accuracy = (model(images).argmax(dim=1) == labels).float().mean().item()
    weights = b"".join(tensor.numpy().tobytes() for tensor in saved["model"].values())
    return Summary(saved["step"], weights, accuracy)


def main() -> None:
    steps = len(training_batches())
    print(CREDIT)
    print(f"shuffle -> random_map -> batch -> to_torch: {EPOCHS} epochs of {steps} steps")
    kill_and_compare(train, summarize, steps, KILL_AFTER_STEP, slow_imports=["torch._dynamo"])


if __name__ == "__main__":
    main()
