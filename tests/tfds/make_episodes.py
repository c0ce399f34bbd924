"""Prepares episodes with the real TFDS, and records what its options read from all the samples.

In the benchmarks' environment, after make_samples.py: python tests/tfds/make_episodes.py
"""

import json
import runpy
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from make_samples import HERE, F, plain, prepare

read_all = runpy.run_path(HERE.parent / "support" / "tfds_options.py")["read_all"]


def episodes():
    step = {"observation": {"image": F.Image(shape=(2, 2, 3))}, "reward": np.float32}
    features = {"steps": F.Dataset(step | {"task": F.Text()}), "number": np.int64}

    def one(n):
        pixels = np.full((2, 2, 3), n, np.uint8)
        return {"observation": {"image": pixels}, "reward": n / 2, "task": "lift"}

    return features, {"train": [{"steps": list(map(one, range(n))), "number": n} for n in (1, 3)]}


with tempfile.TemporaryDirectory() as new, tempfile.TemporaryDirectory() as both:
    prepare(new, "episodes", episodes())
    shutil.rmtree(Path(new, "downloads"), ignore_errors=True)
    shutil.unpack_archive(HERE / "samples.zip", both)
    shutil.copytree(new, both, dirs_exist_ok=True)
    Path(new, "options.json").write_text(json.dumps(read_all(tfds, both, plain)))
    shutil.make_archive(HERE / "episodes", "zip", new)
