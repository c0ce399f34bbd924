"""Writes sequences.jsonl: what TensorFlow gives for support/sequence_cases.py.

In the benchmarks' environment: python tests/io/record_sequences.py
"""

import json
import runpy
from pathlib import Path

import tensorflow as tf

HERE = Path(__file__).resolve().parent
cases = runpy.run_path(HERE.parent / "support" / "sequence_cases.py")["cases"]
plain = runpy.run_path(HERE.parent / "support" / "recorded.py")["plain"]

lines = [{"tensorflow": tf.__version__}]
for name, (call, given) in cases(tf.io, tf.string, lambda x: tf.constant(x, tf.string)).items():
    try:
        result = call(*given)
    except (tf.errors.OpError, ValueError):
        lines.append([name, "error"])
    else:
        lines.append([name, plain(result)])
text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
(HERE / "sequences.jsonl").write_text(text)
