"""Readers of lists of files, CSV and records."""

from itertools import pairwise
from pathlib import Path

import headrace as hr
from headrace import Dataset
from headrace._core.data import _native
from headrace._core.ops.combining.grown import Grown
from headrace._core.planner import take_overs
from headrace._core.run.take_overs import TakeOver, TakeOvers
from support.contract_rows import UNKNOWN, Row


def text_files():
    for i in range(5):
        Path(f"{i}.txt").touch()
    return "*.txt"


def csv_files():
    for part in range(2):
        rows = (f"{i},{i / 2},n{i}\n" for i in range(5 * part, 5 * part + 5))
        Path(f"{part}.csv").write_text("id,x,name\n" + "".join(rows))
    return "*.csv"


def record_files(frame):
    for part, count in enumerate([4, 2, 3]):
        Path(f"{part}.data").write_bytes(b"".join(frame(b"%d%d" % (part, i)) for i in range(count)))
    return "*.data"


def tfrecords(**options):
    return hr.TFRecordDataset(record_files(_native.frame_tfrecord), **options)


def lines(**options):
    return hr.TextLineDataset(record_files(lambda line: line + b"\n"), **options)


def fixed_length(**options):
    return hr.FixedLengthRecordDataset(record_files(bytes), 2, **options)


class GrownInEveryPass(Grown):
    """A real one learns from a loaded state in which pass its files were added."""

    def spans(self, context):
        return list(pairwise((0, *self.counts)))


def added_files():
    record_files(lambda line: line + b"\n")
    paths = [f"{part}.data" for part in range(3)]

    plan = hr.TextLineDataset(paths).shuffle(3, seed=1)._plan
    added = TakeOvers({next(plan.walk()).identity: [TakeOver(earlier=1)]})
    grown = take_overs.amended(plan, added)
    return Dataset(GrownInEveryPass(plan, grown.files, grown.counts, grown.over_files))


# fmt: off
TABLE = [
    Row("list_files", 5, lambda: Dataset.list_files(text_files(), seed=1)),
    Row("make_csv_dataset", UNKNOWN, lambda: hr.make_csv_dataset(
        csv_files(), 3, label_name="id", num_epochs=2, shuffle_buffer_size=4, shuffle_seed=1)),
    Row("make_csv_dataset/parallel", UNKNOWN, lambda: hr.make_csv_dataset(
        csv_files(), 3, num_epochs=1, shuffle_buffer_size=4, shuffle_seed=1, num_parallel_reads=2)),
    Row("CsvDataset", UNKNOWN, lambda: hr.CsvDataset(csv_files(), [0, 0.0, ""], header=True)),
    Row("TFRecordDataset", UNKNOWN, lambda: tfrecords()),
    Row("TFRecordDataset/parallel", UNKNOWN, lambda: tfrecords(num_parallel_reads=2)),
    Row("TFRecordDataset/global_shuffle", 9, lambda: tfrecords().global_shuffle(1)),
    Row("TextLineDataset", UNKNOWN, lambda: lines()),
    Row("TextLineDataset/parallel", UNKNOWN, lambda: lines(num_parallel_reads=2)),
    Row("TextLineDataset/global_shuffle", 9, lambda: lines().global_shuffle(1)),
    Row("TextLineDataset/added-files", UNKNOWN, lambda: added_files()),
    Row("FixedLengthRecordDataset", UNKNOWN, lambda: fixed_length()),
    Row("FixedLengthRecordDataset/parallel", UNKNOWN, lambda: fixed_length(num_parallel_reads=2)),
    Row("FixedLengthRecordDataset/global_shuffle", 9, lambda: fixed_length().global_shuffle(1)),
    Row("TFRecordDataset/batches", UNKNOWN, lambda: tfrecords().shuffle(4, seed=1).batch(2)),
]
# fmt: on
