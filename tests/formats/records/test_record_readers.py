"""What the three record readers share: many files, resuming and reading by position."""

import gzip
import os
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

import pytest
from support import Failure, block_rows, outcomes, restored, saved, values
from support.file_server import serving
from support.records import flipped, framed, stored, written

import headrace as hr
from headrace._core.data import _native


class Format(NamedTuple):
    frame: Callable
    read: Callable

    def encode(self, records):
        return b"".join(map(self.frame, records))


FORMATS = {
    "tfrecord": Format(_native.frame_tfrecord, hr.TFRecordDataset),
    "lines": Format(
        lambda line: line + b"\r\n", lambda f, **kw: hr.TextLineDataset(f, encoding=None, **kw)
    ),
    "fixed": Format(bytes, lambda f, **kw: hr.FixedLengthRecordDataset(f, 6, **kw)),
}


@pytest.fixture(params=FORMATS)
def form(request):
    return FORMATS[request.param]


def numbered(count, start=0):
    return [b"%06d" % n for n in range(start, start + count)]


def test_parallel_reads_take_turns(tmp_path, form):
    for part, count in enumerate([3, 1, 2]):
        stored(tmp_path / f"{part}.data", form.encode(numbered(count, 10 * part)))
    for reads, order in [
        (None, [0, 1, 2, 10, 20, 21]),
        (2, [0, 10, 1, 2, 20, 21]),
        (hr.AUTOTUNE, [0, 10, 20, 1, 21, 2]),
    ]:
        assert list(map(int, form.read(tmp_path / "*.data", num_parallel_reads=reads))) == order


def test_a_missing_file_is_one_error(tmp_path, form):
    files = [str(tmp_path / "absent"), str(stored(tmp_path / "a", form.encode(numbered(2))))]
    for names in (files, hr.Dataset.from_tensor_slices(files)):
        assert values(form.read(names)) == [FileNotFoundError, *numbered(2)]


@pytest.mark.parametrize(("rows", "count"), [(1, 300), (7, 900), (1000, 9000), (None, 200_000)])
def test_resuming_seeks(tmp_path, form, rows, count):
    records = numbered(count)
    data = form.encode(records)
    path = stored(tmp_path / "a", data)
    with block_rows(rows), iter(form.read(path).batch(count // 10)) as iterator:
        outcomes(iterator, 9)
        state = saved(iterator)
    # A reader that went through the first half again would find other records, or damage.
    half = len(data) // 2
    stored(path, b"\n" * half + data[half:])
    assert values(restored(form.read(path).batch(count // 10), state)) == [records[-count // 10 :]]


def test_global_shuffle_over_more_files_than_stay_open(tmp_path, form):
    records = []
    for part in range(100):
        stored(tmp_path / f"{part}.data", form.encode(numbered(part % 4, len(records))))
        records += numbered(part % 4, len(records))
    for names in (tmp_path / "*.data", hr.Dataset.list_files(tmp_path / "*.data")):
        dataset = form.read(names).global_shuffle(1)
        first, second = list(dataset), list(dataset)
        assert len(dataset) == 150
        assert sorted(first) == sorted(second) == records
        assert first != second


def test_global_shuffle_after_map(tmp_path, form):
    path = stored(tmp_path / "a", form.encode(numbered(50)))
    dataset = form.read(path).map(int).map(lambda n: -n, 2).global_shuffle(1)
    assert values(dataset) == [-n for n in hr.Dataset.range(50).global_shuffle(1)]


def test_global_shuffle_of_nothing(tmp_path, form):
    assert list(form.read(stored(tmp_path / "a", b"")).global_shuffle(1)) == []


def test_global_shuffle_refuses_compressed_files(tmp_path, form):
    path = stored(tmp_path / "a", gzip.compress(form.encode(numbered(5))))
    with pytest.raises(ValueError, match="is compressed"):
        form.read(path).global_shuffle(1)


def test_global_shuffle_notices_a_file_that_shrank(tmp_path, form):
    dataset = form.read(stored(tmp_path / "a", form.encode(numbered(3)))).global_shuffle(1)
    stored(tmp_path / "a", form.encode(numbered(2)))
    assert set(values(dataset)) == {hr.DataError}


def test_neighbouring_records_are_read_together(tmp_path, form, monkeypatch):
    path = stored(tmp_path / "a", form.encode(numbered(1000)))
    dataset, reads, pread = form.read(path).global_shuffle(1).batch(1000), [], os.pread
    monkeypatch.setattr(os, "pread", lambda *call: reads.append(call) or pread(*call))
    assert sorted(values(dataset)[0]) == numbered(1000)
    assert 0 < len(reads) < 500


def test_a_failed_transfer_under_global_shuffle_names_the_file(form):
    with serving({"a.data": form.encode(numbered(20))}) as server:
        dataset = form.read(f"{server.url}/a.data").global_shuffle(1)
        assert sorted(dataset) == numbered(20)
        server.fails = 500
        with pytest.raises(hr.TransferError, match=r"/a\.data"):
            list(dataset.ignore_errors())


def test_global_shuffle_raises_the_damage_of_a_cut_file_once_an_epoch(tmp_path):
    path = stored(tmp_path / "a", framed(numbered(4))[:-1])
    found = outcomes(hr.TFRecordDataset(path).global_shuffle(1))
    (error,) = (outcome for outcome in found if not isinstance(outcome, bytes))
    assert len(found) == 4 and "offset 66" in error.message


def test_a_pipe_is_refused_without_waiting_for_its_writer(tmp_path, form):
    os.mkfifo(tmp_path / "pipe")
    (error,) = outcomes(form.read(tmp_path / "pipe"))
    assert error.kind is OSError and "save it to a file" in error.message


@pytest.mark.filterwarnings("ignore:global_shuffle leaves out")
def test_global_shuffle_gives_damage_as_one_error(tmp_path):
    records = numbered(4)
    data = framed(records)
    for offset in range(1, len(data)):
        record, within = divmod(offset, 22)
        after = records[record + 1 :] if within >= 12 else []  # A bad length hides the rest.
        cases = [(flipped(data, offset), after)] + [(data[:offset], [])] * bool(within)
        for damaged, rest in cases:
            found = outcomes(hr.TFRecordDataset(stored(tmp_path / "a", damaged)).global_shuffle(1))
            (error,) = (outcome for outcome in found if isinstance(outcome, Failure))
            found.remove(error)
            assert sorted(found) == records[:record] + rest
            assert f"offset {22 * record} (record {record})" in error.message


def test_global_shuffle_does_not_hold_the_records(tmp_path):
    path = written(tmp_path / "a", (b"%05d" % n * 10_000 for n in range(2000)))  # 100 MB.
    tracemalloc.start()
    try:
        seen = [int(record[:5]) for record in hr.TFRecordDataset(path).global_shuffle(1)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        path.unlink()
    assert sorted(seen) == list(range(2000))
    assert peak < 40e6


@pytest.mark.parametrize(
    "arguments",
    [
        {"compression_type": "RAR"},
        {"compression_type": 1},
        {"buffer_size": -5},
        {"num_parallel_reads": 0},
        {"num_parallel_reads": 1.5},
        {"name": 3},
    ],
)
def test_bad_arguments_are_named(form, arguments):
    ((name, value),) = arguments.items()
    with pytest.raises((TypeError, ValueError), match=f"{name}.*{value}"):
        form.read("a", **arguments)


@pytest.mark.parametrize("filenames", [None, 3, [], "", [["a"]], "no-such-*.data"])
def test_bad_filenames_are_named(form, filenames):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match="filenames"):
        form.read(filenames)
