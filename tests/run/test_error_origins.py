"""The note that says which file and row the input of a failed function came from."""

import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import RowError, block_rows, outcomes, restored, saved, with_optimizer
from support.corpora import array_record_file, tar_file

import headrace as hr
from headrace import Dataset

LENGTHS = [23, 0, 7, 40, 1, 16]
NOTE = "its input came from "


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Files in which every line states its own place."""
    monkeypatch.chdir(tmp_path)
    for number, length in enumerate(LENGTHS):
        lines = (f"line {n + 1} of f{number}\n" for n in range(length))
        (tmp_path / f"f{number}").write_text("".join(lines))
    return [f"f{number}" for number in range(len(LENGTHS))]


def stated(element):
    if isinstance(element, np.ndarray):
        return f"a batch that begins at {stated(element[0])}"
    if isinstance(element, tuple):
        texts = (stated(item) for item in element if not isinstance(item, np.integer))
        return " and ".join(dict.fromkeys(texts))
    return element


def fail(*element):
    raise RowError(stated(element))


def place(failure):
    (note,) = (note for note in failure.notes if note.startswith(NOTE))
    return note.removeprefix(NOTE).replace("./", "")


def assert_true_places(failures):
    assert failures
    assert [place(failure) for failure in failures] == [failure.message for failure in failures]


def odd(line):
    return int(line.split()[1]) % 3 != 1


def spoil(line):
    return line if odd(line) else fail(line)


def lines(names, **options):
    return hr.TextLineDataset(names, **options)


def anywhere(names):
    return lines(names).global_shuffle(1)


def mixed(first, second):
    return Dataset.mix({"a": first, "b": second}, {"a": 0.7, "b": 0.3})


def interleaved(names, *schedule):
    return Dataset.from_tensor_slices(names).interleave(lambda n: lines(n).skip(1), *schedule)


PIPELINES = {
    "files": lines,
    "parallel reads": lambda n: lines(n, num_parallel_reads=3),
    "interleave": lambda n: interleaved(n, 3, 4).shuffle(9, seed=1),
    "interleave on threads": lambda n: interleaved(n, 4, 2, 2).prefetch(3),
    "full shuffle": lambda n: lines(n).shuffle(1000, seed=1),
    "slices": lambda n: lines(n).skip(3).shard(3, 1).take(20),
    "repeat": lambda n: lines(n).shuffle(5, seed=1).repeat(3).shuffle(100, seed=2),
    "concatenate": lambda n: lines(n[:3]).concatenate(lines(n[3:])).shuffle(9, seed=1),
    "filter": lambda n: lines(n).filter(odd).shuffle(9, seed=1),
    "ignore_errors": lambda n: lines(n).map(spoil).ignore_errors().shuffle(9, seed=1),
    "split": lambda n: lines(n).split([0.5, 0.5])[1],
    "stateful": lambda n: lines(n).scan(0, lambda s, x: (s, x)).take_while(bool),
    "zip": lambda n: Dataset.zip(lines(n), lines(n).skip(5)),
    "enumerate": lambda n: anywhere(n).enumerate(),
    "batch": lambda n: lines(n).batch(4).batch(3),
    "batch after errors": lambda n: lines(n).map(spoil).batch(3, True).batch(4),
    "mix": lambda n: mixed(lines(n), lines(n[3:]).repeat()),
    "global_shuffle": lambda n: anywhere(n).shuffle(9, seed=1).skip(2).shard(2, 1),
    "passes by position": lambda n: anywhere(n).repeat(3).shuffle(100, seed=1),
    "reads by position": lambda n: lines(n, num_parallel_reads=3).skip(1).global_shuffle(1),
    "parts by position": lambda n: lines(n[:3]).concatenate(lines(n[3:])).global_shuffle(1),
    "mix by position": lambda n: mixed(anywhere(n), anywhere(n[3:]).repeat()),
    "block_shuffle": lambda n: lines(n).block_shuffle(5, 3, seed=1),
    "first rank": lambda n: anywhere(n).batch(8).shard_batches(2, 0),
    "first rank, streamed": lambda n: lines(n).filter(odd).batch(8).shard_batches(2, 0),
}


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
@pytest.mark.parametrize("name", PIPELINES)
def test_every_place_is_true_however_the_pipeline_runs(name, names):
    source = PIPELINES[name](names)
    want = outcomes(source.map(fail).iterator(0))
    assert_true_places(want)
    for rows, optimize, calls in [(1, True, 2), (5, False, None), (None, False, 2)]:
        with block_rows(rows):
            dataset = with_optimizer(source.map(fail, calls), optimize)
            assert outcomes(dataset.iterator(0)) == want
            for cut in (len(want) // 3, len(want) - 2):
                with dataset.iterator(0) as iterator:
                    outcomes(iterator, cut)
                assert outcomes(restored(dataset, saved(iterator))) == want[cut:]


def test_random_chains(names):
    chance = random.Random(15)
    steps = [
        lambda d: d.shuffle(chance.randint(1, 120), seed=1),
        lambda d: d.filter(odd),
        lambda d: d.repeat(2),
        lambda d: d.skip(chance.randint(0, 3)),
        lambda d: d.shard(2, chance.randint(0, 1)),
        lambda d: d.prefetch(4),
        lambda d: d.concatenate(lines(names[2])),
    ]
    for _ in range(30):
        dataset = interleaved(names, chance.randint(1, 8), chance.randint(1, 9))
        for step in chance.sample(steps, 3):
            dataset = step(dataset)
        with block_rows(chance.choice([2, 7, None])):
            assert_true_places(outcomes(dataset.map(fail, chance.choice([None, 2]))))


@pytest.mark.parametrize(
    "apply",
    [
        lambda d: d.map(fail, 2, executor="process"),
        lambda d: d.random_map(lambda line, _: fail(line)),
        lambda d: d.filter(fail),
        lambda d: d.take_while(fail),
        lambda d: d.flat_map(fail),
        lambda d: d.scan(0, lambda _, line: fail(line)),
        lambda d: d.rejection_resample(fail, [0.5, 0.5]),
        lambda d: d.bucket_by_sequence_length(fail, [3], [2, 2]),
        lambda d: d.map(fail).map(str).filter(bool),  # Later operators add no note.
    ],
)
def test_every_kind_of_function(apply, names):
    assert_true_places(outcomes(apply(lines(names).shuffle(9, seed=1))))


def test_a_ranks_own_rows(names):
    for rank in range(2):
        assert_true_places(outcomes(anywhere(names).map(fail).batch(2).shard_batches(2, rank)))


def test_a_partition_counts_lines_from_where_it_begins(names, tmp_path):
    dataset = lines("f3").map(fail).repeat().batch(2).shard_batches(2, 1, partitions=2)
    failures, text = outcomes(dataset, 30), (tmp_path / "f3").read_text()
    assert failures
    for failure in failures:
        found = re.fullmatch(r"line (\d+)(?: after the first (\d+) bytes)? of f3", place(failure))
        assert text[int(found[2] or 0) :].splitlines()[int(found[1]) - 1] == failure.message


def write(path, content):
    path.write_bytes(content)
    return path


def parquet(path):
    pq.write_table(pa.table({"n": range(30)}), path, row_group_size=10, compression="none")
    return path


NUMBERS = [b"%d" % n for n in range(30)]
FORMATS = {
    "data row": lambda p: hr.CsvDataset(
        write(p, b"n\n" + b"\n".join(NUMBERS)), [np.int64], header=True
    ).map(lambda n: n),
    "record": lambda p: hr.JsonLinesDataset(write(p, b"\n\n".join(NUMBERS))),
    "record ": lambda p: hr.ArrayRecordDataset(write(p, array_record_file(NUMBERS))),
    "sample": lambda p: hr.WebDataset(write(p, tar_file((f"{int(n)}.n", n) for n in NUMBERS))).map(
        lambda sample: sample["n"]
    ),
    "row": lambda p: hr.ParquetDataset(parquet(p)).map(lambda row: row["n"]),
    "row ": lambda p: hr.TokenDataset(write(p, bytes(range(30))), 1, dtype="uint8").map(np.sum),
}


def fail_with_number(number):
    raise RowError(int(number))


def assert_numbered(dataset, word, path, count):
    failures = [f for f in outcomes(dataset.map(fail_with_number)) if f.kind is RowError]
    assert len(failures) == count
    for failure in failures:
        number = int(failure.message) + 1
        ending = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd"}.get(number, "th")
        assert place(failure) == f"the {number}{ending} {word} of {path}"


@pytest.mark.parametrize("word", FORMATS)
def test_each_format_counts_its_own_rows(word, tmp_path):
    dataset = FORMATS[word](tmp_path / "data")
    assert_numbered(dataset, word.strip(), tmp_path / "data", 30)
    if word != "data row":
        assert_numbered(dataset.global_shuffle(1), word.strip(), tmp_path / "data", 30)


def test_rows_after_a_damaged_row_group_keep_their_numbers(tmp_path):
    path = parquet(tmp_path / "data")
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 8)
    numbers = hr.ParquetDataset(path).map(lambda row: row["n"])
    assert_numbered(numbers, "row", path, 20)
    dataset = numbers.map(fail_with_number)
    with iter(dataset) as iterator:
        outcomes(iterator, 15)
    assert outcomes(restored(dataset, saved(iterator))) == outcomes(dataset)[15:]


def test_ignore_errors_shows_the_place(names):
    with pytest.warns(UserWarning, match=r"this one: .*\(its input came from line 1 of .*f0\)"):
        list(lines(names).map(int).ignore_errors())


def test_no_function_runs_again(names):
    calls = []
    seen = lines(names).filter(lambda line: not calls.append(line)).shuffle(9, seed=1)
    assert_true_places(outcomes(seen.map(fail)))
    assert len(calls) == sum(LENGTHS)


@pytest.mark.parametrize("keep", [Dataset.cache, Dataset.unique, lambda d: d.batch(2).unbatch()])
def test_a_place_outlasts_a_cache_and_a_batch(keep, names):
    dataset = keep(lines(names)).map(fail)
    assert_true_places(outcomes(dataset) + outcomes(dataset))


def test_a_file_that_fails_to_decode_is_named(tmp_path):
    path = str(write(tmp_path / "broken.png", b"no picture"))
    for paths in Dataset.list_files(path), Dataset.from_tensor_slices(([path], [0])):
        images = paths.map(lambda path, *_: hr.io.read_file(path)).map(hr.image.decode)
        assert path in place(*outcomes(images))
