"""What every format promises. A new format adds one row to `CASES`, under its `--format` name."""

import contextlib
import gzip
import io
import os
import pickle
import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Failure, block_rows, outcomes, restored, saved, values
from support.corpora import array_record_file, llm_c_file, tar_file
from support.file_server import serving
from support.format_case import FormatCase
from support.records import COMPRESSORS, framed, stored

import headrace as hr
from headrace._core.formats.protocol import CannotSeek, Indexes
from headrace._core.formats.registry import FORMATS
from headrace._core.run.context import Context
from headrace.cli import main


def joined(pattern, numbers):
    return b"".join(pattern % n for n in numbers)


def parquet(numbers):
    file = io.BytesIO()
    pq.write_table(pa.table({"n": pa.array(numbers, pa.int64())}), file, row_group_size=3)
    return file.getvalue()


CASES = {
    "tar": FormatCase(
        "a.tar",
        lambda numbers: tar_file(
            (f"{n}.{field}", b"%d" % n * size)
            for n in numbers
            for field, size in [("cls", 1), ("jpg", 2000)]
        ),
        hr.WebDataset,
        lambda row: int(row["cls"]),
        cut_is_visible=False,
    ),
    "tokens": FormatCase(
        "a.tokens",
        lambda numbers: llm_c_file([n * step for n in numbers for step in [1] + [0] * 499], "<u4"),
        lambda path: hr.TokenDataset(path, 500),
        lambda row: int(row[0]),
        flags=("--length", "500"),
    ),
    "array_record": FormatCase(
        "a.array_record",
        lambda numbers: array_record_file(b"%d" % n for n in numbers),
        hr.ArrayRecordDataset,
        compressible=False,
        rows_before_cut=False,
        seeks_remotely=False,
    ),
    "jsonl": FormatCase(
        "a.jsonl",
        lambda numbers: b"\xef\xbb\xbf" + joined(b'\r\n{"n": %d}\r\n', numbers).rstrip(),
        hr.JsonLinesDataset,
        lambda row: row["n"],
        cut_is_visible=False,
    ),
    "tfrecord": FormatCase(
        "a.tfrecord", lambda numbers: framed([b"%d" % n for n in numbers]), hr.TFRecordDataset
    ),
    "text": FormatCase(
        "a.log",
        lambda numbers: b"\xef\xbb\xbf" + joined(b"%d\r\n", numbers).rstrip(),
        hr.TextLineDataset,
        cut_is_visible=False,
    ),
    "fixed": FormatCase(
        "a.bin",
        lambda numbers: b"HH" + joined(b"%06d", numbers) + b"a long footer",
        lambda path: hr.FixedLengthRecordDataset(path, 6, 2, 13),
        flags=("--record-bytes", "6", "--header-bytes", "2", "--footer-bytes", "13"),
        rows_before_cut=False,
    ),
    "csv": FormatCase(
        "a.csv",
        lambda numbers: b"n,s\n" + joined(b'%d,"x\ny"\n', numbers),
        lambda path: hr.CsvDataset(path, [0, ""], header=True),
        lambda row: int(row[0]),
    ),
    "parquet": FormatCase(
        "a.parquet",
        parquet,
        hr.ParquetDataset,
        lambda row: int(row["n"]),
        compressible=False,
        rows_before_cut=False,
    ),
}
NUMBERS = list(range(1000, 1024))


def cases(where=lambda name, case: True):
    names = [name for name, case in CASES.items() if where(name, case)]
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


every_format = cases()
compressible = cases(lambda name, case: case.compressible)
indexable = cases(lambda name, case: FORMATS[name].indexable)


def write(case, folder, numbers=NUMBERS, change=bytes):
    folder.mkdir(exist_ok=True)
    return str(stored(folder / case.file_name, change(case.encode(numbers))))


def format_of(case, path):
    return case.read(path)._plan.format


def new_context():
    return Context.start(hr.Options(), {})


def numbers_in(case, elements):
    return list(map(case.number, elements))


def rest_of(case, cursor):
    """The numbers of the rows, with the message of each error in its place."""
    found = []
    with contextlib.closing(cursor):
        while block := cursor.next(1):
            error = block.errors.get(0)
            found.append(str(error) if error else case.number(block.elements()[0]))
    return found


def flat(parts):
    return [row for part in parts for row in part]


def read_parts(case, format, path, count):
    parts = format.divide(path, count)
    assert 1 <= len(parts) <= count
    return [rest_of(case, format.stream(new_context(), path, part)) for part in parts]


def test_every_format_has_a_row():
    assert CASES.keys() == FORMATS.keys()


@compressible
@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compression_changes_no_row(case, tmp_path, compression):
    path = write(case, tmp_path, change=COMPRESSORS[compression])
    assert numbers_in(case, case.read(path)) == NUMBERS


@every_format
@pytest.mark.parametrize("kind", ["ranges", "no-ranges", "no-size"])
def test_over_http(case, kind):
    with serving({case.file_name: case.encode(NUMBERS)}, kind) as server:
        url = f"{server.url}/{case.file_name}"
        dataset, format = case.read(url), format_of(case, url)
        assert numbers_in(case, dataset) == NUMBERS
        parts = read_parts(case, format, url, 2)
        assert flat(parts) == NUMBERS
        seeks = format.indexable and case.seeks_remotely
        assert len(parts) == 1 + (seeks and kind == "ranges")
        if seeks and kind == "ranges":
            assert sorted(numbers_in(case, dataset.global_shuffle(1))) == NUMBERS
        elif seeks:
            with pytest.raises(ValueError, match="does not serve parts of files"):
                dataset.global_shuffle(1)


@every_format
def test_in_another_file_system(case, tmp_path):
    url = f"memory://{tmp_path}/{case.file_name}"
    with fsspec.open(url, "wb") as file:
        file.write(case.encode(NUMBERS))
    assert numbers_in(case, case.read(url)) == NUMBERS
    if format_of(case, url).indexable and case.seeks_remotely:
        assert sorted(numbers_in(case, case.read(url).global_shuffle(1))) == NUMBERS


@every_format
@pytest.mark.parametrize(("saving", "loading"), [(1, None), (3, 1), (None, 7)])
def test_restoring_at_every_position(case, tmp_path, saving, loading):
    for change in [bytes, gzip.compress][: 1 + case.compressible]:
        path = write(case, tmp_path, change=change)
        with block_rows(saving), iter(case.read(path)) as iterator:
            states = [saved(iterator), *(saved(iterator) for _ in iterator)]
        assert len(states) == len(NUMBERS) + 1
        with block_rows(loading):
            for position, state in enumerate(states):
                assert numbers_in(case, restored(case.read(path), state)) == NUMBERS[position:]


@indexable
def test_rows_by_position_are_the_rows_streamed(case, tmp_path):
    contents = [NUMBERS[:7], [], NUMBERS[7:8], NUMBERS[8:]]
    paths = [write(case, tmp_path / str(n), numbers) for n, numbers in enumerate(contents)]
    format = format_of(case, paths)
    files = pickle.loads(pickle.dumps(Indexes(map(format.index, paths))))
    assert [(file.rows, file.damage) for file in files] == [(len(c), None) for c in contents]
    random, count = np.random.default_rng(0), len(NUMBERS)
    choices = [np.arange(count), np.arange(count)[::-1].copy()]
    choices += [random.integers(0, count, size) for size in range(1, 40)]
    with contextlib.closing(format.open_rows(new_context(), files)) as rows:
        assert rows.length == count
        for positions in choices:
            block = rows.gather(positions)
            assert numbers_in(case, block.elements()) == [NUMBERS[at] for at in positions]
    order = hr.Dataset.range(count).global_shuffle(1)
    assert numbers_in(case, case.read(paths).global_shuffle(1)) == [NUMBERS[at] for at in order]


@compressible
def test_a_compressed_file_cannot_be_entered(case, tmp_path):
    path = write(case, tmp_path, change=gzip.compress)
    format = format_of(case, path)
    assert read_parts(case, format, path, 4) == [NUMBERS]
    with pytest.raises(CannotSeek, match=case.file_name):
        format.index(path)


@every_format
@pytest.mark.parametrize("rows", [0, 1, 24])
def test_parts_hold_every_row_once(case, tmp_path, rows):
    path = write(case, tmp_path, NUMBERS[:rows])
    for count in [*range(1, 10), 24, 1000]:
        format = format_of(case, path if rows else write(case, tmp_path / "full", NUMBERS))
        assert flat(read_parts(case, format, path, count)) == NUMBERS[:rows]


@indexable
def test_parts_are_even_and_resumable(case, tmp_path):
    path = write(case, tmp_path)
    format = format_of(case, path)
    parts = format.divide(path, 4)
    assert len(parts) == 4 and max(p.size for p in parts) < 1.5 * min(p.size for p in parts)
    for part, expected in zip(parts, read_parts(case, format, path, 4), strict=True):
        assert abs(len(expected) - len(NUMBERS) // 4) <= 1
        with block_rows(2), contextlib.closing(format.stream(new_context(), path, part)) as cursor:
            for position in range(len(expected) + 1):
                resumed = format.stream(new_context(), path, part)
                resumed.restore(cursor.snapshot())
                assert rest_of(case, resumed) == expected[position:]
                cursor.next(1)


def write_cut(case, folder):
    pack = bytes if case.cut_is_visible else gzip.compress
    return write(case, folder, change=lambda data: pack(data)[:-3])


@every_format
def test_a_cut_file_is_an_error_after_its_good_rows(case, tmp_path):
    good, cut = write(case, tmp_path / "good"), write_cut(case, tmp_path / "cut")
    *rows, error = outcomes(case.read([good, cut]))
    assert error.kind is hr.DataError and cut in error.message
    survivors = NUMBERS[:-1] if case.rows_before_cut else []
    assert numbers_in(case, rows) == NUMBERS + survivors
    assert flat(read_parts(case, format_of(case, good), cut, 3)) == [*survivors, error.message]


@every_format
def test_peek_and_verify(case, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["headrace", *arguments, *case.flags])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "300")
    path = write(case, tmp_path)
    code, shown = run("peek", path, "--rows", "2")
    shown = shown.replace(path, "")
    assert code == 0 and "1001" in shown and "1002" not in shown
    assert run("verify", path) == (0, f"ok     {path}: 24 rows\n")
    code, shown = run("verify", write_cut(case, tmp_path))
    assert code == 1 and "1 error" in shown


def replace(path, data):
    os.replace(stored(Path(f"{path}.new"), data), path)


def overwrite(path, data):
    later = os.stat(path).st_mtime_ns + 10**9  # The clock of a file system ticks slowly.
    os.utime(stored(Path(path), data), ns=(later, later))


OTHER_NUMBERS = {"shrinks": NUMBERS[:12], "grows": NUMBERS * 2, "is replaced": NUMBERS[::-1]}
every_change = pytest.mark.parametrize("other", OTHER_NUMBERS.values(), ids=OTHER_NUMBERS)


@every_format
@every_change
@pytest.mark.parametrize("change", [overwrite, replace])
def test_a_file_that_changes_while_it_is_read(case, tmp_path, other, change):
    path = write(case, tmp_path)
    for shuffled in [False, True][: 1 + format_of(case, path).indexable]:
        overwrite(path, case.encode(NUMBERS))
        dataset = case.read(path).global_shuffle(1) if shuffled else case.read(path)
        with block_rows(1):
            expected, iterator = numbers_in(case, dataset.iterator(0)), dataset.iterator(0)
            found = outcomes(iterator, 2)
            change(path, case.encode(other))
            found += outcomes(iterator)
        errors = [row for row in found if isinstance(row, Failure)]
        for row, number in zip(found, expected, strict=not errors):
            assert isinstance(row, Failure) or case.number(row) == number
        assert errors or change is replace  # An open file keeps its content.
        assert all(e.kind is hr.DataError and f"{path} has changed" in e.message for e in errors)


@every_format
@every_change
def test_a_file_that_changes_before_a_restore(case, tmp_path, other):
    def build(path):
        return hr.Dataset.from_tensor_slices([case.file_name]).interleave(
            lambda name: case.read(str(path.parent / name))
        )

    path = Path(write(case, tmp_path))
    with iter(build(path)) as iterator:
        outcomes(iterator, 5)
        state = saved(iterator)
    copy = Path(write(case, tmp_path / "moved"))
    assert numbers_in(case, restored(build(copy), state)) == NUMBERS[5:]
    overwrite(path, case.encode(other))
    if len(other) == len(NUMBERS) and case.read(path).cardinality() >= 0:
        return  # Of files that are read by position, a state knows only the sizes.
    with pytest.raises(hr.CheckpointError, match=f"{case.file_name} has changed"):
        restored(build(path), state)


@every_format
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_forked_child_leaves_its_parent_alone(case, tmp_path):
    with block_rows(1), iter(case.read(write(case, tmp_path))) as iterator:
        first = outcomes(iterator, 2)
        if not (child := os.fork()):
            try:
                os._exit(numbers_in(case, iterator) != NUMBERS[2:])
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert numbers_in(case, first + list(iterator)) == NUMBERS


@every_format
def test_an_unreliable_server_changes_no_row(case, tmp_path):
    contents = {f"{n}-{case.file_name}": NUMBERS[n::3] for n in range(3)}
    files = {name: case.encode(numbers) for name, numbers in contents.items()}
    local = [stored(tmp_path / name, data) for name, data in files.items()]
    by_position = format_of(case, local).indexable and case.seeks_remotely

    def ranks(paths):
        dataset = case.read(paths)
        for rows in [dataset, dataset.global_shuffle(1)] if by_position else [dataset]:
            batches = rows.map(case.number).batch(4)
            yield from (batches.shard_batches(2, rank) for rank in range(2))

    with serving(files, failing_share=1 / 8) as server:
        server.faults = [503, 429, "reset", "drop"]
        server.random.seed(1)
        urls = [f"{server.url}/{name}" for name in files]
        for here, there in zip(ranks(local), ranks(urls), strict=True):
            with there.iterator(0) as iterator:
                first, state = values(iterator, 3), saved(iterator)
            assert first + values(restored(there, state)) == values(here.iterator(0))
        assert server.failures


@every_format
def test_a_run_goes_on_exactly_after_an_outage(case):
    files = {f"{n}-{case.file_name}": case.encode(NUMBERS[4 * n : 4 * n + 4]) for n in range(6)}
    with serving(files) as server, block_rows(1):
        dataset = case.read([f"{server.url}/{name}" for name in files])
        iterator = iter(dataset.ignore_errors().with_options(hr.Options(retries=1)))
        rows = [next(iterator)]
        server.fails = 503
        with pytest.raises(hr.TransferError, match="503"):
            rows.extend(iterator)
        with pytest.raises(hr.TransferError):
            next(iterator)
        assert iterator.position == len(rows)
        server.fails = None
        assert numbers_in(case, [*rows, *iterator]) == NUMBERS
