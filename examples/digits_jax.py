"""Train on real digits in JAX, get killed mid-epoch, and resume to the very same weights.

python examples/digits_jax.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from digits_data import CREDIT, held_out, training_batches
from kill_and_resume import Summary, kill_and_compare

Weights = dict[str, Any]

EPOCHS = 8
LEARNING_RATE = 0.3
CHECKPOINT_EVERY = 25
KILL_AFTER_STEP = 113


def new_weights() -> Weights:
    rng = np.random.default_rng(0)
    return {
        "hidden": rng.standard_normal((64, 128), np.float32) / 8,
        "bias": np.zeros(128, np.float32),
        "output": rng.standard_normal((128, 10), np.float32) / 12,
    }


def logits(weights: Weights, images: Any) -> jax.Array:
    hidden = jax.nn.relu(images.reshape(-1, 64) @ weights["hidden"] + weights["bias"])
    return jnp.dot(hidden, weights["output"])


def loss(weights: Weights, images: jax.Array, labels: jax.Array) -> jax.Array:
    log_odds = jax.nn.log_softmax(logits(weights, images))
    return -(log_odds * jax.nn.one_hot(labels, 10)).sum(axis=1).mean()


@jax.jit
def update(weights: Weights, images: jax.Array, labels: jax.Array) -> Weights:
    gradients = jax.grad(loss)(weights, images, labels)
    return {name: weights[name] - LEARNING_RATE * gradients[name] for name in weights}


def save_checkpoint(path: Path, step: int, weights: Weights, data_state: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, step=step, data=json.dumps(data_state), **weights)
    partial.replace(path)  # In one move, so that a kill never leaves half a file.


def load_checkpoint(path: Path) -> tuple[int, Weights, dict[str, Any]]:
    with np.load(path) as file:
        saved = dict(file)
    step, data_state = int(saved.pop("step")), json.loads(saved.pop("data").item())
    return step, saved, data_state


def train(checkpoint: Path) -> Iterator[int]:
    """Train to the end, from `checkpoint` if it exists. Yields the number of each step taken."""
    step, weights = 0, new_weights()
    dataset = training_batches().repeat(EPOCHS).prefetch_to_device(jax.devices()[0])
    with dataset.iterator() as batches:
        if checkpoint.exists():
            step, weights, data_state = load_checkpoint(checkpoint)
            batches.load_state_dict(data_state)

        for images, labels in batches:
            weights = update(weights, images, labels)
            step += 1
            if step % CHECKPOINT_EVERY == 0:
                save_checkpoint(checkpoint, step, weights, batches.state_dict())
            yield step

        save_checkpoint(checkpoint, step, weights, batches.state_dict())


def summarize(checkpoint: Path) -> Summary:
    step, weights, _ = load_checkpoint(checkpoint)
    images, labels = held_out().get_single_element()
    accuracy = float(np.mean(np.asarray(logits(weights, images)).argmax(axis=1) == labels))
    return Summary(step, b"".join(weights[name].tobytes() for name in sorted(weights)), accuracy)


def main() -> None:
    steps = len(training_batches())
    print(CREDIT)
    print(f"shuffle -> random_map -> batch -> prefetch_to_device: {EPOCHS} epochs of {steps} steps")
    kill_and_compare(train, summarize, steps, KILL_AFTER_STEP, slow_imports=["jax"])


if __name__ == "__main__":
    main()
