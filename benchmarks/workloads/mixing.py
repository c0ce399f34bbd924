"""How well each shuffle mixes data that is sorted by label, and what a model makes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Medians,
    Metric,
    Verdict,
    Workload,
    require,
)

CLASSES, ROWS, FEATURES, BATCH_SIZE = 100, 1_000_000, 32, 256
LABELS = Metric("labels a batch", decimals=1)
LOSS = Metric("loss", decimals=3)

# All but the first hold 10,000 rows, one class's worth.
SHUFFLES: dict[str, Callable[[Any], Any]] = {
    "global_shuffle": lambda rows: rows.global_shuffle(0),
    "block_shuffle(10, 1000)": lambda rows: rows.block_shuffle(10, 1000, seed=0),
    "block_shuffle(100, 100)": lambda rows: rows.block_shuffle(100, 100, seed=0),
    "block_shuffle(1000, 10)": lambda rows: rows.block_shuffle(1000, 10, seed=0),
    "shuffle(10000)": lambda rows: rows.shuffle(10_000, seed=0),
}


def chances(features: Any, weights: Any) -> Any:
    scores = features @ weights
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def train(shuffle: Callable[[Any], Any]) -> Measurement:
    """One epoch of softmax regression on Gaussian clusters, with a falling learning rate."""
    import headrace as hr

    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.6, (CLASSES, FEATURES)).astype(np.float32)

    def sample(labels: Any) -> Any:
        return centres[labels] + rng.standard_normal((len(labels), FEATURES), np.float32)

    labels, test_labels = np.arange(ROWS) * CLASSES // ROWS, np.arange(20_000) % CLASSES
    batches = shuffle(hr.Dataset.from_tensor_slices((sample(labels), labels))).batch(BATCH_SIZE)
    weights, distinct, seen = np.zeros((FEATURES, CLASSES), np.float32), [], 0
    for features, truth in batches:
        slope = chances(features, weights)
        slope[np.arange(len(truth)), truth] -= 1
        weights -= (1 - seen / ROWS) * features.T @ slope / len(truth)
        distinct.append(len(np.unique(truth)))
        seen += len(truth)
    require(seen == ROWS, f"{seen} rows in an epoch")
    right = chances(sample(test_labels), weights)[np.arange(len(test_labels)), test_labels]
    return {LABELS: float(np.mean(distinct)), LOSS: float(-np.log(right).mean())}


@dataclass(frozen=True)
class BesideFullShuffle:
    form: str

    def judge(self, medians: Medians) -> Verdict:
        by_form = {contender.form: figures for contender, figures in medians.items()}
        ours, full = by_form[self.form], by_form["global_shuffle"]
        ours_text, full_text = (
            f"{LABELS.format(figures[LABELS])}, {LOSS.format(figures[LOSS])}"
            for figures in (ours, full)
        )
        measured = f"loss {ours[LOSS] / full[LOSS] - 1:+.1%}"
        return Verdict(self.form, ours_text, f"global_shuffle {full_text}", measured, "", None)


WORKLOAD = Workload(
    description="1,000,000 rows sorted into 100 classes; batches of 256; one epoch of training",
    contenders=[
        Contender(HEADRACE, form, lambda shuffle=shuffle: train(shuffle))
        for form, shuffle in SHUFFLES.items()
    ],
    targets=[BesideFullShuffle(form) for form in list(SHUFFLES)[1:]],
)
