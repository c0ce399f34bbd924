"""`headrace tfds prepare` runs TFDS's real builders, with no TensorFlow and no network."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import headrace as hr

PROGRAM = """
import os, sys

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("tried the network:", arguments, flush=True)
        os._exit(3)

sys.addaudithook(refuse_network)
sys.modules["tensorflow"] = None
from headrace.cli import main

options = ["--data-dir", sys.argv[1], "--builder-file", sys.argv[2]]
for name in ("mnist", "cifar10", "tf_flowers", "imdb_reviews", "mnist", "mnsit"):
    sys.argv[1:] = ["tfds", "prepare", name, *options]
    try:
        main()
    except SystemExit as end:
        print(name, "ended with", end.code)
"""


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_datasets"), reason="needs TFDS")
def test_prepared_datasets_can_be_loaded(tmp_path):
    stand_ins = Path(__file__).with_name("stand_in_downloads.py")
    command = [sys.executable, "-B", "-c", PROGRAM, tmp_path, stand_ins]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count("ended with 0") == 5, done.stdout + done.stderr
    assert "mnsit ended with 1" in done.stdout and "Did you mean: mnsit -> mnist" in done.stderr

    def load(name):
        return list(hr.tfds.load(name, split="train", data_dir=tmp_path, as_supervised=True))

    shapes = {"mnist": (6, 28, 28, 1), "cifar10": (30, 32, 32, 3), "tf_flowers": (3, 7, 9, 3)}
    for name, shape in shapes.items():
        assert len(rows := load(name)) == shape[0]
        assert all(image.shape == shape[1:] and (image == 10 * n).all() for image, n in rows)
    assert sorted(load("imdb_reviews")) == [("café train/neg", 0), ("café train/pos", 1)]
