"""`tf.keras.preprocessing.sequence`."""

from typing import Any

import numpy as np

from headrace.tensorflow import draws
from headrace.tensorflow.keras.utils import pad_sequences as pad_sequences
from headrace.tensorflow.scope import out_of_scope


def make_sampling_table(size: int, sampling_factor: float = 1e-5) -> Any:
    """By a word's rank, the chance to keep it, if frequencies follow Zipf's law."""
    ranks = np.maximum(np.arange(size), 1)
    rarity = ranks * (np.log(ranks) + 0.577) + 0.5 - 1 / (12 * ranks)
    return np.minimum(1, np.sqrt(sampling_factor * rarity))


def skipgrams(
    sequence: Any,
    vocabulary_size: int,
    window_size: int = 4,
    negative_samples: float = 1.0,
    shuffle: bool = True,
    categorical: bool = False,
    sampling_table: Any = None,
    seed: int | None = None,
) -> tuple[list[Any], list[Any]]:
    """Pairs of neighbours with the label 1, and random pairs with 0. The id 0 is no word."""
    source, words = draws.generator(seed), np.asarray(sequence).tolist()
    pairs: list[Any] = []
    for place, word in enumerate(words):
        if word and (sampling_table is None or source.random() <= sampling_table[word]):
            before = words[max(0, place - window_size) : place]
            after = words[place + 1 : place + 1 + window_size]
            pairs += [[word, other] for other in before + after if other]
    real, count = len(pairs), max(0, int(len(pairs) * negative_samples))
    if count:
        firsts = np.resize(source.permutation([word for word, _ in pairs]), count)
        pairs += np.column_stack([firsts, source.integers(1, vocabulary_size, count)]).tolist()
    order = source.permutation(len(pairs)).tolist() if shuffle else range(len(pairs))
    labels = [int(number < real) for number in order]
    pairs = [pairs[number] for number in order]
    return pairs, [[1 - label, label] for label in labels] if categorical else labels


__getattr__ = out_of_scope("tf.keras.preprocessing.sequence")
