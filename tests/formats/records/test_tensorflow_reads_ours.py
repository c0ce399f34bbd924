"""Runs only where TensorFlow is installed."""

import numpy as np
import pytest

import headrace as hr

tf = pytest.importorskip("tensorflow")

ROWS = [{"n": -n, "x": [n / 2, 1.0], "words": [b"\0a"] * n} for n in range(4)]


@pytest.mark.parametrize("kind", ["", "GZIP", "ZLIB"])
def test_tensorflow_reads_our_files_and_we_read_its(tmp_path, kind):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    records = list(map(hr.io.serialize_example, ROWS))
    options = tf.io.TFRecordOptions(kind)
    with hr.io.TFRecordWriter(ours, options) as one, tf.io.TFRecordWriter(theirs, options) as other:
        for record in records:
            one.write(record)
            other.write(record)
    assert list(hr.TFRecordDataset(theirs)) == records

    features = {
        "n": tf.io.FixedLenFeature([], tf.int64),
        "x": tf.io.FixedLenFeature([2], tf.float32),
        "words": tf.io.RaggedFeature(tf.string),
    }
    (batch,) = tf.data.TFRecordDataset(ours, kind).batch(len(ROWS))
    parsed = tf.io.parse_example(batch, features)
    assert parsed["words"].to_list() == [row["words"] for row in ROWS]
    for key in ("n", "x"):
        np.testing.assert_array_equal(parsed[key], [row[key] for row in ROWS])
