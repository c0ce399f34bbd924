"""hr.summary."""

from pathlib import Path

import numpy as np

import headrace as hr
from support.sample_calls import numbers, sample, within
from support.sample_calls.image import PIXELS


def write_files():
    with hr.summary.FileWriter("given/log") as writer:
        writer.add_scalar("loss", 1.0)


def samples():
    events = next(Path("given/log").iterdir())
    calls = {
        "FileWriter": sample(logdir="log"),
        "FileWriter.add_scalar": sample(tag="a", value=1.0),
        "FileWriter.add_histogram": sample(tag="a", value=np.arange(5)),
        "FileWriter.add_image": sample(tag="a", value=PIXELS),
        "FileWriter.add_text": sample(tag="a", value="b"),
        "FileWriter.add_graph": sample(graph=numbers()),
        "read_events": sample(path=events),
        "slim": sample(path=events, out="slim", progress=False),
    }
    return within("summary", calls)
