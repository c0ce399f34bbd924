"""Feature columns on one batch, written once for headrace and for TensorFlow.

Run this file where TensorFlow is installed to record column_results.json again.
"""

import hashlib
import json
import random
from pathlib import Path

import numpy as np

import headrace as hr

RESULTS = Path(__file__).with_name("column_results.json")
ROWS = 30
WORDS = ["ash", "elm", "", "žluť", "fir\0", "yew" * 30, "oak", "box", "-1"]
NUMBERS = [0, 1, 2, 3, 4, -1, -5, 7, 2**40 + 5, -(2**63), 2**63 - 1]


def draw(seed, choices, *shape):
    source = random.Random(seed)  # Only random() is the same in every Python.
    picks = [choices[int(source.random() * len(choices))] for _ in range(np.prod(shape))]
    return np.array(picks, object if isinstance(choices[0], str | bytes) else None).reshape(shape)


def sparse(seed, choices, lengths):
    cells = [(row, place) for row, length in enumerate(lengths) for place in range(length)]
    return hr.Sparse(cells, draw(seed, choices, len(cells)), (ROWS, max(lengths)))


def table(shape, dtype=None, **unused):
    return draw(0, [n / 997 for n in range(-997, 998)], *shape).astype(np.float32)


FEATURES = {
    "word": draw(1, WORDS, ROWS),
    "words": draw(2, WORDS, ROWS, 3),
    "bytes": draw(3, [word.encode() for word in WORDS] + [b"\xff\xfe"], ROWS, 2),
    "number": draw(4, NUMBERS, ROWS),
    "numbers": draw(5, NUMBERS, ROWS, 2),
    "small": draw(6, [-5, -1, 0, 1, 2, 9], ROWS, 2).astype(np.int32),
    "real": draw(7, [0.1, 0.1 - 1e-12, -0.0, 0.3, 5.0, np.nan, np.inf, -np.inf], ROWS, 2),
    "precise": draw(8, [1e9 + n for n in range(9)], ROWS),
    "tags": sparse(9, WORDS, [row % 4 for row in range(ROWS)]),
    "codes": sparse(10, NUMBERS, [row % 3 for row in range(ROWS)]),
    "items": sparse(11, range(50), list(range(ROWS))),  # Every length, as sums go by eights.
}


def cases(fc, text=str, int64=np.int64):
    """The columns by name, made with the module `fc`."""
    vocabulary, cross = fc.categorical_column_with_vocabulary_list, fc.crossed_column
    identity, hashed = fc.categorical_column_with_identity, fc.categorical_column_with_hash_bucket
    buckets = fc.bucketized_column(fc.numeric_column("real", (2,)), [0, 0.1, 0.3])
    centered = fc.numeric_column("precise", normalizer_fn=lambda x: (x - 1e9) / 3)
    categorical = {
        "buckets": buckets,
        "cross-dense": cross(["words", "numbers", "bytes"], 101),
        "cross-int32": cross(["small", "word"], 101, hash_key=0),
        "cross-sparse-first": cross(["word", "tags", identity("small", 3), "codes"], 101),
        "cross-unknown": cross([vocabulary("words", WORDS[:2]), buckets], 101, hash_key=2**62 + 1),
        "cross-nested": cross(["word", cross(["number", buckets], 3, hash_key=5)], 101),
    }
    for key in ("word", "words", "bytes", "tags"):
        categorical[f"hash-{key}"] = hashed(key, 101, text)
        categorical[f"vocabulary-{key}"] = vocabulary(key, WORDS[:5])
        categorical[f"default-{key}"] = vocabulary(key, WORDS[3:6], default_value=1)
        categorical[f"oov-{key}"] = vocabulary(key, WORDS[3:6], num_oov_buckets=7)
    for key in ("number", "numbers", "small", "codes"):
        categorical[f"hash-{key}"] = hashed(key, 101, int64)
        categorical[f"oov-{key}"] = vocabulary(key, [7, 2**40 + 5, 0], num_oov_buckets=7)
        categorical[f"identity-{key}"] = identity(key, 4, default_value=2)
    found = {
        "numeric": fc.numeric_column("numbers", (2,)),
        "normalized": centered,
        "bucketized": buckets,
        "bucketized-normalized": fc.bucketized_column(centered, [1, 2]),
        "indicator-out-of-range": fc.indicator_column(identity("small", 3)),
    }
    for name, column in categorical.items():
        found[f"indicator-{name}"] = fc.indicator_column(column)
        found[f"embedding-{name}"] = fc.embedding_column(column, 3, initializer=table)
    for combiner in ("sum", "mean", "sqrtn"):
        for dimension, max_norm in [(1, None), (5, None), (19, None), (2, 0.7), (9, 1.7)]:
            name = f"{'clipped' if max_norm else 'embedding'}-{combiner}-{dimension}"
            found[name] = fc.embedding_column(
                identity("items", 50), dimension, combiner, table, max_norm=max_norm
            )
    return found


def summary(name, output):
    """Every bit as a digest, or the values where only the last bits of a norm may differ."""
    if name.startswith("clipped") and name.endswith("-9"):
        return output[[0, 1, 2, 9, 29]].tolist()
    return f"{output.dtype} {output.shape} {hashlib.sha256(output.tobytes()).hexdigest()[:24]}"


def record():
    import tensorflow as tf

    def tensor(value):
        if isinstance(value, hr.Sparse):
            return tf.SparseTensor(value.indices, value.values, value.dense_shape)
        return tf.constant(value)

    results = {}
    for name, column in cases(tf.feature_column, tf.string, tf.int64).items():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            features = {key: tensor(value) for key, value in FEATURES.items()}
            output = tf.compat.v1.feature_column.input_layer(features, [column])
            session.run(tf.compat.v1.global_variables_initializer())
            session.run(tf.compat.v1.tables_initializer())
            results[name] = [column.name, summary(name, session.run(output))]
    lines = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
