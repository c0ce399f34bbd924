"""A folder of reviews through TextVectorization, as in the text classification tutorials."""

import collections
import os
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, measure_epochs
from benchmarks.peers import TF_DATA
from benchmarks.workload import (
    HEADRACE,
    Contender,
    Measurement,
    Speedup,
    Workload,
    cached_file,
    require,
)

ROWS = 6_000
WORDS = 40_000
MAX_TOKENS = 10_000
LENGTH = 250
BATCH_SIZE = 32

TEXT_FOLDER = "a folder of text"


def write_reviews(folder: Path) -> None:
    """Words follow Zipf's law, and frequent ones are short, as in English."""
    rng = np.random.default_rng(0)
    letters = list(string.ascii_lowercase)
    sizes = rng.poisson(np.log(np.arange(WORDS) + 2) * 0.65) + 1
    words = np.array(["".join(rng.choice(letters, size)) for size in sizes], object)
    shares = np.cumsum(1 / np.arange(1, WORDS + 1))
    for row in range(ROWS):
        review = words[shares.searchsorted(rng.random(rng.integers(80, 401)) * shares[-1])]
        for end in np.flatnonzero(rng.random(len(review) - 1) < 0.1):
            review[end] += rng.choice([".", ",", "!"])
            review[end + 1] = review[end + 1].title()
        path = folder / ("neg", "pos")[row % 2] / f"{row}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(review))


class Reviews:
    rows = shuffle_size = ROWS
    batch_size = BATCH_SIZE

    def __init__(self) -> None:
        self.folder = cached_file("reviews", write_reviews)
        unmarked = str.maketrans("", "", string.punctuation)
        paths = sorted(self.folder.glob("*/*.txt"))
        texts = [path.read_text().lower().translate(unmarked).split() for path in paths]
        counts = collections.Counter(word for text in texts for word in text)
        ranked = sorted(counts, key=lambda word: (counts[word], word), reverse=True)
        ids = {word: rank + 2 for rank, word in enumerate(ranked[: MAX_TOKENS - 2])}
        rows = (([ids.get(word, 1) for word in text] + [0] * LENGTH)[:LENGTH] for text in texts)
        self._positions = {np.array(row, np.int64).tobytes(): n for n, row in enumerate(rows)}

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        ids, labels = (np.asarray(part) for part in batch)
        positions = np.array([self._positions.get(row.tobytes(), -1) for row in ids])
        require(positions.min() >= 0, "wrong ids")
        require(np.array_equal(labels, positions >= ROWS // 2), "labels do not match their texts")
        return positions


def measure(load: Callable[..., Any], layers: Any, calls: int | None) -> Measurement:
    reviews = Reviews()
    texts = load(reviews.folder, batch_size=BATCH_SIZE, seed=0, verbose=False)
    vectorize = layers.TextVectorization(MAX_TOKENS, output_sequence_length=LENGTH)
    vectorize.adapt(texts.map(lambda text, label: text))
    dataset = texts.map(lambda text, label: (vectorize(text), label), calls).prefetch(-1)
    return measure_epochs(lambda: dataset, reviews)


def headrace(calls: int | None) -> Measurement:
    import headrace as hr

    return measure(hr.text_dataset_from_directory, hr.layers, calls)


def tf_data(calls: int | None) -> Measurement:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras

    keras.config.disable_interactive_logging()
    return measure(keras.utils.text_dataset_from_directory, keras.layers, calls)


WORKLOAD = Workload(
    description="6,000 files of 80 to 400 words; TextVectorization to 250 ids on batches of 32",
    contenders=[
        Contender(HEADRACE, "map", lambda: headrace(None)),
        Contender(HEADRACE, "map, AUTOTUNE", lambda: headrace(-1)),
        Contender(TF_DATA, "map", lambda: tf_data(None), TEXT_FOLDER),
        Contender(TF_DATA, "map, AUTOTUNE", lambda: tf_data(-1), TEXT_FOLDER),
    ],
    targets=[Speedup(1, TEXT_FOLDER)],
)
