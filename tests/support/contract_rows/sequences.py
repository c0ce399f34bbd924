"""Packing, batching by tokens, and the formats of corpora."""

from pathlib import Path

import numpy as np

import headrace as hr
from support.contract_rows import UNKNOWN, Row, uneven
from support.contract_rows.files import record_files
from support.corpora import array_record_file, tar_file, write_megatron


def documents(dataset):
    def tokens(row):
        ids = 10 * row["id"] + np.arange(row["id"] * 3 % 7)
        return {"input_ids": ids, "weights": np.ones(len(ids), np.float32)}

    return dataset.map(tokens)


def json_lines(**options):
    return hr.JsonLinesDataset(record_files(lambda n: b'{"n": 1%s, "s": "x"}\n\n' % n), **options)


def files_of(encode):
    for part, count in enumerate([4, 2, 3]):
        Path(f"{part}.data").write_bytes(encode([b"%d%d" % (part, i) for i in range(count)]))
    return "*.data"


def samples():
    return hr.WebDataset(files_of(lambda texts: tar_file((f"{t.decode()}.txt", t) for t in texts)))


def megatron():
    return write_megatron("a", [[[1, 2], [3]], [], [[4, 5, 6, 7, 8]], [[9]], []])


# fmt: off
TABLE = [
    Row("pack", UNKNOWN, lambda d: documents(d).pack(4, padding_values={"input_ids": -1})),
    Row("pack/best_fit", UNKNOWN,
        lambda d: documents(d).pack(5, method="best_fit", buffer_size=3)),
    Row("batch_by_tokens", UNKNOWN, lambda d: uneven(d).batch_by_tokens(4, buffer_size=4)),
    Row("padded_batch/left", 3, lambda d: uneven(d).padded_batch(
        4, padding_side="left", pad_to_multiple_of=2), counts_errors=False),
    Row("JsonLinesDataset", UNKNOWN, lambda: json_lines()),
    Row("JsonLinesDataset/parallel", UNKNOWN,
        lambda: json_lines(columns=["n"], num_parallel_reads=2)),
    Row("JsonLinesDataset/global_shuffle", 9, lambda: json_lines().global_shuffle(1)),
    Row("WebDataset", UNKNOWN, lambda: samples()),
    Row("WebDataset/global_shuffle", 9, lambda: samples().global_shuffle(1)),
    Row("TokenDataset", 4, lambda: hr.TokenDataset(megatron(), 3, stride=2)),
    Row("TokenDataset/documents", 5, lambda: hr.TokenDataset(megatron(), None)),
    Row("TokenDataset/raw", 9, lambda: hr.TokenDataset(files_of(b"".join), 2, dtype="uint8")),
    Row("ArrayRecordDataset", 9,
        lambda: hr.ArrayRecordDataset(files_of(array_record_file), num_parallel_reads=2)),
]
# fmt: on
