"""Remote files: what failures do, and how many requests and bytes reading takes."""

import gzip
import io
import itertools
import threading
import time
import traceback
import zipfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.asyn import AsyncFileSystem
from support import outcomes, restored, saved
from support.file_server import IMPATIENT, serving
from support.records import COMPRESSORS

import headrace as hr
from headrace._core.data import _native

LINES = [np.random.default_rng(n).bytes(250).hex() for n in range(6000)]
TEXT = "\n".join(LINES).encode()
ONCE = hr.Options(retries=0)


def parquet(**options):
    file = io.BytesIO()
    table = pa.table({"n": range(len(LINES)), "line": LINES})
    pq.write_table(table, file, use_dictionary=False, **options)
    return file.getvalue()


READERS = {
    "text": (lambda: TEXT, hr.TextLineDataset),
    "tfrecord": (
        lambda: b"".join(_native.frame_tfrecord(line.encode()) for line in LINES),
        lambda names: hr.TFRecordDataset(names).map(bytes.decode),
    ),
    "parquet": (
        lambda: parquet(row_group_size=100),
        lambda names: hr.ParquetDataset(names).map(lambda row: row["line"]),
    ),
}
every_reader = pytest.mark.parametrize(("encode", "read"), READERS.values(), ids=READERS)


@pytest.mark.parametrize("kind", ["ranges", "no-ranges"])
@pytest.mark.parametrize("compression", ["", "GZIP", "ZSTD"])
def test_every_kind_of_failure_is_survived(kind, compression):
    with serving({"a": COMPRESSORS[compression](TEXT)}, kind) as server:
        faults = itertools.cycle([503, "drop", None, "stall", 429, None, "reset", None])
        server.failing_share, server.random.choice = 1, lambda _: next(faults)
        assert list(hr.TextLineDataset(f"{server.url}/a").with_options(IMPATIENT)) == LINES
        assert server.failures >= 2


def test_a_transfer_goes_on_from_the_byte_reached():
    with serving({"a": TEXT}) as server:
        halves = iter(["drop"] * 5)
        server.failing_share = 1
        server.random.choice = lambda _: next(halves, None)
        files = hr.Dataset.from_tensors(f"{server.url}/a").map(hr.io.read_file)
        assert list(files.with_options(hr.Options(retries=2))) == [TEXT]
        assert server.failures == 5 and server.bytes_sent < 1.2 * len(TEXT)


@every_reader
def test_reading_in_order_takes_few_requests_and_no_byte_twice(encode, read):
    with serving({"a": (data := encode())}) as server:
        assert list(read(f"{server.url}/a")) == LINES
        assert len(server.requests) <= 7 and server.bytes_sent < 1.05 * len(data)


@every_reader
def test_block_shuffle_reads_each_block_once(encode, read):
    with serving({"a": (data := encode())}) as server:
        dataset = read(f"{server.url}/a").block_shuffle(500, 4, seed=0)
        assert len(server.requests) <= 10
        server.forget()
        assert sorted(dataset) == sorted(LINES)
        assert len(server.requests) <= 16 and server.bytes_sent < 1.1 * len(data)


def test_the_requests_of_a_batch_overlap():
    with serving({"a": TEXT}) as server:
        dataset = hr.TextLineDataset(f"{server.url}/a").global_shuffle(1).batch(32)
        server.forget()
        server.delay = 0.2
        next(iter(dataset))
        assert server.most_at_once >= 16


def test_only_the_chosen_columns_are_fetched():
    with serving({"a": (data := parquet(row_group_size=1000))}) as server:
        assert len(list(hr.ParquetDataset(f"{server.url}/a", ["n"]))) == len(LINES)
        assert server.bytes_sent < len(data) / 10


def test_reading_ahead_keeps_to_the_budget():
    with serving({"a": TEXT * 8}) as server:
        dataset = hr.TextLineDataset(f"{server.url}/a")
        with iter(dataset.with_options(hr.Options(memory_budget=8 << 20))) as iterator:
            next(iterator)
            time.sleep(0.1)
            assert server.bytes_sent < 3 << 20
            assert sum(1 for _ in iterator) == 8 * len(LINES) - 8


def test_sizes_are_asked_for_together_and_an_outage_leaves_no_trace():
    with serving({f"{n:02}": b"%d" % n for n in range(40)}) as server:
        dataset = hr.TextLineDataset(f"{server.url}/{{00..39}}").with_options(ONCE)
        iterator, server.fails = iter(dataset), 503
        with pytest.raises(hr.TransferError, match="503"):
            iterator.state_dict()
        server.fails, server.delay = None, 0.2
        server.forget()
        state, server.delay = saved(iterator), 0
        assert server.most_at_once >= 20
        assert list(restored(dataset, state)) == list(map(str, range(40)))


def test_an_outage_during_a_restore_leaves_the_iterator_as_it_was():
    with serving({"a": TEXT}) as server:
        dataset = hr.TextLineDataset(f"{server.url}/a").ignore_errors().with_options(ONCE)
        iterator, other = iter(dataset), iter(dataset)
        outcomes(iterator, 4000)
        state, _, server.fails = saved(iterator), saved(other), 503
        with pytest.raises(hr.TransferError):
            other.load_state_dict(state)
        server.fails = None
        assert next(other) == LINES[0]
        other.load_state_dict(state)
        assert list(other) == LINES[4000:]


WAYS = {
    "map": lambda names: names.map(hr.io.read_file),
    "threads": lambda names: names.map(hr.io.read_file, 2).prefetch(2),
    "interleave": lambda names: names.interleave(
        lambda name: hr.TextLineDataset(name, encoding=None), 1, num_parallel_calls=2
    ),
    "generator": lambda names: hr.Dataset.from_generator(
        lambda: [hr.io.read_file(name) for name in list(names)],
        output_signature=hr.TensorSpec((), bytes),
    ),
    "processes": lambda names: names.map(hr.io.read_file, 1, executor="process"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_refusal_is_no_row_and_is_not_retried(way):
    with serving({"a": b"1", "b": b"2"}) as server:
        names = hr.Dataset.from_tensor_slices([f"{server.url}/a", f"{server.url}/b"])
        iterator, server.fails = iter(WAYS[way](names).ignore_errors()), 403
        with pytest.raises(hr.TransferError, match="refused") as caught:
            next(iterator)
        assert isinstance(caught.value, PermissionError) and server.requests.count("a") == 1
        server.fails = None
        assert list(iterator) == [b"1", b"2"]


def test_closing_ends_the_wait_for_a_silent_server():
    with serving({"a": b"1"}, delay=20) as server:
        iterator = iter(hr.TextLineDataset(f"{server.url}/a"))
        threading.Timer(0.1, iterator.close).start()
        assert list(iterator) == []


@pytest.mark.parametrize("fault", [403, 404, 400, 503, "reset"])
def test_no_secret_is_shown(fault):
    with serving({"a": b"1\n\xff"}) as server:
        url = server.url.replace("//", "//me:hun" + "ter2@") + "/a?Signature=hun" + "ter2"
        dataset = hr.TextLineDataset(url).with_options(ONCE)
        iterator = iter(dataset)
        shown = [outcomes(iterator)[1].message, saved(iterator), dataset, dataset.explain()]
        server.fails = fault
        with pytest.raises(OSError, match="/a") as caught:
            list(dataset)
        shown += traceback.format_exception(caught.value)
        assert "hunter2" not in str(shown)


def test_storage_options_reach_the_server():
    with serving({"a": b"1"}) as server:
        options = {"headers": {"Authorization": "token"}}
        assert list(hr.TextLineDataset(f"{server.url}/a", storage_options=options)) == ["1"]
        assert server.headers["Authorization"] == "token"


def test_a_file_with_a_content_encoding():
    with serving({"a": TEXT[:99_000]}, "encoded") as server:
        assert list(hr.TextLineDataset(f"{server.url}/a")) == TEXT[:99_000].decode().split()


def test_a_file_that_is_rewritten_is_not_spliced():
    with serving(files := {"a": TEXT}) as server:
        dataset = hr.TextLineDataset(f"{server.url}/a")
        iterator = iter(dataset.with_options(hr.Options(memory_budget=4 << 20)))
        first, files["a"] = next(iterator), TEXT[::-1]
        *rows, error = outcomes(iterator)
        assert [first, *rows] == LINES[: len(rows) + 1] and "has changed" in error.message


class Bucket(AsyncFileSystem):
    """An object store that, like GCS, unpacks objects with an encoding and ignores their ranges."""

    protocol = "bucket"
    calls = itertools.count(1)

    async def _info(self, path, **_):
        if path == "encoded":
            return {"size": len(gzip.compress(TEXT, 1)), "type": "file", "contentEncoding": "gzip"}
        return {"size": len(TEXT), "type": "file", "generation": "1"}

    async def _cat_file(self, path, start=None, end=None, **_):
        if next(self.calls) % 3 == 0:
            raise ConnectionResetError
        return TEXT if path == "encoded" else TEXT[start:end]


@pytest.mark.parametrize("name", ["plain", "encoded"])
def test_another_object_store(name):
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    assert list(hr.TextLineDataset(f"bucket://{name}")) == LINES


def test_members_of_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("d/a.txt", TEXT)
        archive.writestr("d/b.txt", "last")
    assert list(hr.TextLineDataset(f"zip://d/b.txt::{tmp_path}/z.zip")) == ["last"]
    assert list(hr.TextLineDataset(f"zip://d/*.txt::{tmp_path}/z.zip")) == [*LINES, "last"]


def test_what_cannot_be_remote_says_so():
    with pytest.raises(ValueError, match="filename must be a local path"):
        hr.Dataset.range(3).cache("memory://cache")
    with pytest.raises(ValueError, match="cannot be written"):
        hr.io.TFRecordWriter("http://127.0.0.1/a")
