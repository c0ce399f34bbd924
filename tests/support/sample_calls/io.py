"""hr.io."""

import numpy as np

import headrace as hr
from support.sample_calls import sample, within

RECORD = hr.io.serialize_example({"x": [1, 2]})


def write_files():
    with hr.io.TFRecordWriter("given/a.tfrecord") as writer:
        writer.write(RECORD)


def samples():
    features = {"x": hr.io.FixedLenFeature([2], np.int64)}
    lists = {"y": hr.io.FixedLenSequenceFeature([], np.int64, allow_missing=True)}
    both = {"context_features": features, "sequence_features": lists}
    keyed = ("RowLengths", "RowSplits", "RowStarts", "RowLimits", "ValueRowIds")
    calls = {
        "FixedLenFeature": sample(shape=[2], dtype=np.int64),
        "FixedLenSequenceFeature": sample(shape=[], dtype=np.int64),
        "RaggedFeature": sample(dtype=np.int64),
        **{f"RaggedFeature.{name}": sample(key="x") for name in keyed},
        "RaggedFeature.UniformRowLength": sample(length=2),
        "VarLenFeature": sample(dtype=np.int64),
        "TFRecordWriter": sample(path="out.tfrecord"),
        "TFRecordWriter.write": sample(record=RECORD),
        "parse_example": sample(serialized=[RECORD], features=features),
        "parse_single_example": sample(serialized=RECORD, features=features),
        "parse_sequence_example": sample(serialized=[RECORD], **both),
        "parse_single_sequence_example": sample(serialized=RECORD, **both),
        "parse_tensor": sample(serialized=hr.io.serialize_tensor([1.5]), out_type=np.float32),
        "serialize_tensor": sample(tensor=[1.5]),
        "read_file": sample(filename="given/a.csv"),
        "serialize_example": sample(features={"x": [1]}),
    }
    return within("io", calls)
