"""Writes preprocessing.jsonl: what TensorFlow and Keras give for support/preprocessing_cases.py.

In the benchmarks' environment: python tests/conformance/record_preprocessing.py
"""

import contextlib
import io
import json
import os
import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HERE = Path(__file__).resolve().parent


def main():
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras
    import tensorflow as tf

    def dtype_of(value):
        return tf.int64 if np.asarray(value).dtype.kind == "i" else None

    lib = SimpleNamespace(
        layers=keras.layers,
        audio=SimpleNamespace(decode_wav=tf.audio.decode_wav, **vars(tf.signal)),
        loaders=keras.utils,
        Dataset=tf.data.Dataset,
        array=lambda value: tf.constant(value, dtype_of(value)),
        ragged=lambda rows: tf.ragged.constant(rows, dtype_of(rows[0])),
        sparse=lambda at, values, shape: tf.SparseTensor(at, lib.array(values), shape),
    )
    cases = runpy.run_path(HERE.parent / "support" / "preprocessing_cases.py")
    lines = [{"tensorflow": tf.__version__, "keras": keras.__version__}]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, case in cases["CASES"].items():
            with contextlib.redirect_stdout(io.StringIO()):
                lines.append([name, cases["plain"](case(lib))])
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (HERE / "preprocessing.jsonl").write_text(text)


if __name__ == "__main__":
    main()
