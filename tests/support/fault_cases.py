"""Formats and operators for the tests in faults/, whose child processes import this module."""

import wave
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr
import headrace.tensorflow as tf
from support import TESTS, frozen
from support.corpora import array_record_file, tar_file

ROWS = 60
# For a child's code. It calls `cases` in the folder to which `write_files` wrote.
IMPORT = f"""
    sys.path.insert(0, {str(TESTS)!r})
    from support.fault_cases import cases, digest
"""


def write_files(folder):
    numbers = [b"%d" % n for n in range(ROWS)]
    for part, half in enumerate([numbers[: ROWS // 2], numbers[ROWS // 2 :]]):
        lines = b"".join(b'{"n": %s}\n' % n for n in half)
        (folder / f"{part}.jsonl").write_bytes(lines)
        (folder / f"{part}.tar").write_bytes(tar_file((f"{int(n)}.n", n) for n in half))
        (folder / f"{part}.records").write_bytes(array_record_file(half))
    np.arange(8 * ROWS, dtype="<u2").tofile(folder / "tokens")
    hr.Dataset.range(ROWS).save(folder / "saved")
    for number in range(ROWS // 2):
        stem = Path(folder, "classes", "ab"[number % 2], str(number))
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".txt").write_text(str(number))
        Image.new("L", (2, 2), number).save(stem.with_suffix(".png"))
        with wave.open(str(stem.with_suffix(".wav")), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(bytes([number] * 8))


def looked_up(number):
    """As in programs for TensorFlow, which would run this once, it builds its own table."""
    keys = tf.lookup.KeyValueTensorInitializer(["0", "1"], [5, 7])
    found = tf.lookup.StaticHashTable(keys, -1).lookup(tf.strings.as_string(number % 3))
    return {"found": found, "noisy": tf.cast(number, tf.float32) + tf.random.normal([], seed=1)}


def cases():
    """Each has at least 20 elements, and ends."""
    records = hr.JsonLinesDataset("*.jsonl", num_parallel_reads=2)
    numbers = records.map(lambda record: record["n"])
    documents = numbers.map(lambda n: np.arange(n % 7 + 1))
    saved = hr.Dataset.load("saved")
    steps = numbers.repeat().batch(4).shard_batches(2, 1, partitions=4)
    tensors = tf.data.Dataset.range(ROWS).shuffle(9, seed=1).map(looked_up, 2).batch(2)
    folders = {"batch_size": 1, "seed": 1, "verbose": False}
    return {
        "JSON Lines": records,
        "WebDataset": hr.WebDataset("*.tar", num_parallel_reads=2).shuffle(9, seed=1),
        "tokens": hr.TokenDataset("tokens", 8, dtype="uint16").global_shuffle(1),
        "ArrayRecord": hr.ArrayRecordDataset("*.records").global_shuffle(1),
        "load": saved.shuffle(9, seed=1),
        "texts": hr.text_dataset_from_directory("classes", **folders),
        "images": hr.image_dataset_from_directory("classes", image_size=2, **folders),
        "sounds": hr.audio_dataset_from_directory("classes", **folders),
        "pack": documents.pack(8),
        "best fit": documents.pack(8, method="best_fit", buffer_size=9),
        "batch_by_tokens": documents.batch_by_tokens(9, buffer_size=9),
        "mix": hr.Dataset.mix({"a": numbers.prefetch(2), "b": saved}, {"a": 3, "b": 2}).take(90),
        "block_shuffle": records.block_shuffle(4, 3, seed=1),
        "partitions": numbers.map(abs, 2)
        .repeat()
        .batch(4)
        .shard_batches(2, 1, partitions=4)
        .take(20),
        "rejection_resample": numbers.rejection_resample(lambda n: n % 2, [0.6, 0.4], seed=1),
        "workers": saved.shuffle(9, seed=1).map(abs).batch(2).prefetch(2, workers=2),
        "workers with partitions": steps.prefetch(2, workers=2).take(20),
        "tensorflow": tensors,
    }


def digest(*element):
    return zlib.crc32(repr(frozen(element)).encode())
