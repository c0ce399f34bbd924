"""FileWriter's values and files, judged by TensorBoard's own loader; and read_events."""

import io
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import (
    EventFileLoader,
    LegacyEventFileLoader,
)
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

import headrace as hr


@pytest.fixture
def writer(tmp_path):
    with hr.summary.FileWriter(tmp_path / "new" / "run") as writer:
        yield writer


def load(path):
    return EventAccumulator(str(path), {"scalars": 0, "histograms": 0}).Reload()


def array_in(library, values):
    if library == "torch":
        import torch

        return torch.tensor(values, dtype=torch.bfloat16, requires_grad=True)
    if library == "jax":
        import jax.numpy as jnp

        return jnp.array(values, jnp.bfloat16)
    return np.array(values)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_values_of_each_library(writer, library):
    writer.add_scalar("loss", array_in(library, 0.5), np.int32(7))
    writer.add_histogram("weights", array_in(library, [[0, 1], [1, 4]]), 7, buckets=2)
    writer.add_image("image", array_in(library, [[0, 0.25, 1]]), 7)
    log = load(writer.path)
    assert [(event.step, event.value) for event in log.Scalars("loss")] == [(7, 0.5)]
    histogram = log.Histograms("weights")[0].histogram_value
    assert astuple(histogram) == (0, 4, 4, 6, 18, [2, 4], [3, 1])
    png = log.Images("image")[0].encoded_image_string
    assert np.array(Image.open(io.BytesIO(png))).tolist() == [[0, 64, 255]]


def test_scalars_need_not_be_finite(writer):
    for value in (np.nan, -np.inf, 1e300, True):
        writer.add_scalar("x", value)
    found = [event.value for event in load(writer.path).Scalars("x")]
    np.testing.assert_equal(found, [np.nan, -np.inf, np.inf, 1])


@pytest.mark.parametrize(
    "values",
    [[], 3, [2, 2], [-1.7e308, 1.7e308], [1, 1 + 2e-16], [0, 5e-324], [True, False], range(999)],
)
def test_histograms_count_every_value(writer, values):
    writer.add_histogram("h", values)
    found = load(writer.path).Histograms("h")[0].histogram_value
    assert found.num == sum(found.bucket) == np.size(values)
    assert len(found.bucket) <= 30
    assert found.bucket_limit == sorted(set(found.bucket_limit))


def test_histograms_count_what_is_not_finite_beside_them(writer):
    writer.add_histogram("h", [1, np.nan, np.inf, 2])
    writer.add_histogram("h", [np.nan])
    assert [event.histogram_value.num for event in load(writer.path).Histograms("h")] == [2, 0]
    assert [event.value for event in load(writer.path).Scalars("h/not_finite")] == [2, 1]


def test_a_large_histogram_takes_little_memory_and_space(writer):
    values = np.broadcast_to(np.arange(1000, dtype=np.int16), (10_000, 1000))
    tracemalloc.start()
    writer.add_histogram("h", values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert Path(writer.path).stat().st_size < 1000
    assert load(writer.path).Histograms("h")[0].histogram_value.num == 10**7


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 1), (5, 7, 3), (5, 7, 4)])
def test_images_are_exact(writer, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1]
    writer.add_image("i", pixels)
    png = load(writer.path).Images("i")[0].encoded_image_string
    np.testing.assert_array_equal(Image.open(io.BytesIO(png)), pixels.squeeze())


def test_text_and_profiles_reach_their_tabs(writer):
    writer.add_text("note", "**größer**", 3)
    profile = hr.profile(hr.Dataset.range(100).batch(10), steps=5)
    profile.write(writer, step=3)
    found = {}
    for event in EventFileLoader(writer.path).Load():
        for value in event.summary.value:
            assert event.step == 3
            found[value.metadata.plugin_data.plugin_name, value.tag] = value.tensor
    assert found["text", "note"].string_val == ["**größer**".encode()]
    assert b"Bottleneck" in found["text", "profile"].string_val[0]
    assert found["scalars", "profile_seconds/1_batch"].float_val == pytest.approx(
        [profile.stages[1].seconds]
    )


REFUSED = {
    "takes one": lambda w: w.add_scalar("t", [1, 2]),
    "value is empty": lambda w: w.add_scalar("t", []),
    "real numbers, got '1'": lambda w: w.add_scalar("t", "1"),
    "real numbers, got 1j": lambda w: w.add_scalar("t", 1j),
    "real numbers, got None": lambda w: w.add_histogram("t", None),
    "array of real numbers": lambda w: w.add_histogram("t", [[1], [1, 2]]),
    "step must be an integer": lambda w: w.add_scalar("t", 1, 0.5),
    "step must be at most": lambda w: w.add_scalar("t", 1, 2**63),
    "tag is empty": lambda w: w.add_scalar("", 1),
    "tag must be a string": lambda w: w.add_scalar(1, 1),
    "tag must have at most": lambda w: w.add_scalar("t" * 1001, 1),
    "buckets must be at most": lambda w: w.add_histogram("t", [1], buckets=10**9),
    "a histogram takes at most": lambda w: w.add_histogram("t", range(10**30)),
    "pass a sample": lambda w: w.add_histogram("t", [[0] * 10**5] * 10**5),
    "last axis": lambda w: w.add_image("t", np.zeros((3, 8, 8))),
    "scale it down": lambda w: w.add_image("t", np.broadcast_to(0, (10**6, 10**6))),
    "2,097,152 pixels": lambda w: w.add_image("t", np.broadcast_to(0, (2000, 2000))),
    "between 0 and 1": lambda w: w.add_image("t", [[np.nan]]),
    "between 0 and 255": lambda w: w.add_image("t", [[256]]),
    "at most 1,048,576 bytes": lambda w: w.add_text("t", "é" * 600_000),
    "valid Unicode": lambda w: w.add_text("t", "\ud800"),
    "graph must be": lambda w: w.add_graph(Event()),
    "not a GraphDef": lambda w: w.add_graph(b"\xff\xff"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_and_writes_nothing(writer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message](writer)
    assert len(list(hr.summary.read_events(writer.path))) == 1


def test_bad_folders_and_closed_writers(writer):
    with pytest.raises(NotADirectoryError, match="logdir"):
        hr.summary.FileWriter(writer.path)
    with pytest.raises(ValueError, match="local folder"):
        hr.summary.FileWriter("memory://logs")
    writer.flush()
    writer.close()
    with pytest.raises(ValueError, match="FileWriter is closed"):
        writer.add_scalar("t", 1)


def test_a_killed_writer_loses_nothing(tmp_path):
    program = """
import itertools, sys, headrace as hr
writer = hr.summary.FileWriter(sys.argv[1])
for step in itertools.count():
    writer.add_scalar("x", step, step)
    if step == 500:
        print(flush=True)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, tmp_path], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.kill()
    assert child.returncode == -signal.SIGKILL
    steps = [event.step for event in load(tmp_path).Scalars("x")]
    assert len(steps) > 500
    assert steps == list(range(len(steps)))


def test_a_failed_write_hides_no_later_event(tmp_path):
    program = """
import resource, sys, headrace as hr
writer = hr.summary.FileWriter(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    writer.add_text("long", "x" * 2000)
except OSError:
    writer.add_scalar("x", 1, 5)
"""
    subprocess.run([sys.executable, "-B", "-c", program, tmp_path], check=True)
    assert [event.step for event in hr.summary.read_events(tmp_path)] == [0, 5]


def test_threads_and_writers_share_a_folder(tmp_path):
    with hr.summary.FileWriter(tmp_path) as a, hr.summary.FileWriter(tmp_path) as b:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda step: (a, b)[step % 2].add_scalar("x", 1, step), range(2000)))
        assert a.path != b.path
    assert sorted(event.step for event in load(tmp_path).Scalars("x")) == list(range(2000))


def test_read_events_reads_another_writers_folder(tmp_path):
    theirs = EventFileWriter(str(tmp_path / "deep" / "run[1]"))
    theirs.add_event(event := Event(step=4, graph_def=b"x" * 100_000))
    theirs.close()
    (tmp_path / "notes.txt").write_text("not events")
    assert list(hr.summary.read_events(tmp_path))[1:] == [event]


def test_every_cut_and_flipped_byte_is_reported_after_the_good_events(tmp_path):
    with hr.summary.FileWriter(tmp_path / "a") as first, hr.summary.FileWriter(tmp_path / "b") as b:
        file = Path(first.path)
        first.add_scalar("x", 1, 1)
        start = file.stat().st_size
        first.add_scalar("x", 1, 2)
        b.add_scalar("x", 1, 3)
    whole = file.read_bytes()
    for at in range(start + 1, len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for data, words in ((whole[:at], "is cut"), (flipped, "damaged")):
            file.write_bytes(data)
            steps = []
            with pytest.raises(hr.DataError, match=f"{file.name}, offset {start}: .*{words}"):
                for event in hr.summary.read_events(tmp_path):
                    steps.append(event.step)
            assert steps == [0, 1, 0, 3]


def test_read_events_goes_on_past_a_file_that_cannot_be_opened(tmp_path):
    with hr.summary.FileWriter(tmp_path / "a") as gone, hr.summary.FileWriter(tmp_path / "b"):
        events = hr.summary.read_events(tmp_path)
    Path(gone.path).unlink()
    assert next(events).file_version
    with pytest.raises(hr.DataError, match="left out: No such file"):
        next(events)


def test_read_events_refuses_other_things(tmp_path):
    with pytest.raises(FileNotFoundError):
        hr.summary.read_events(tmp_path / "missing")
    with pytest.raises(ValueError, match="no event files"):
        hr.summary.read_events(tmp_path)
    with hr.io.TFRecordWriter(tmp_path / "tfevents") as records:
        records.write(b"\xff\xff")
    with pytest.raises(hr.DataError, match="not an Event"):
        list(hr.summary.read_events(tmp_path / "tfevents"))


def test_tensorboard_is_imported_on_first_use():
    program = "import sys, headrace; headrace.summary; sys.exit('tensorboard' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_read_events_agrees_with_tensorboard_on_tensorflows_files():
    files = list((Path(__file__).parent / "events").rglob("*tfevents*"))
    assert files
    for path in files:
        theirs = list(LegacyEventFileLoader(str(path)).Load())
        assert len(theirs) > 1
        assert list(hr.summary.read_events(path)) == theirs
