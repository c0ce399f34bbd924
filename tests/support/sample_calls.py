"""One valid call of every public callable, for test_every_argument.py to spoil."""

import functools
import socket
import threading
from pathlib import Path

import numpy as np

import headrace as hr
from headrace import Dataset
from headrace import feature_column as fc

FRAMEWORK_CALLS = (
    "keras.",
    "torch.",
    "distributed.",
    "Dataset.to_",
    "Dataset.from_handle",
    "Dataset.prefetch_to_device",
    "one_host_numpy_dataset",
)

# A valid call of these would start Ray or connect to it. So each sample is refused at the last
# check before that, with these words. For a handle, that is whether its port answers.
REFUSED = {
    "distributed.share": "must pickle the dataset",
    "distributed.release": "handle must be",
    "Dataset.from_handle": "its Ray cluster does not answer",
}

# What messages call an argument, where that is not its name in the signature.
ALSO_CALLED = {("Dataset.range", "args"): "stop", ("Dataset.zip", "args"): "datasets"}

PIXELS = np.zeros((8, 8, 3), np.uint8)
FEATURES = {"x": np.ones((2, 1), np.float32), "id": np.array([[0], [1]])}
NUMBER = fc.numeric_column("x")
CATEGORY = fc.categorical_column_with_identity("id", 3)
COLUMNS = [NUMBER, fc.indicator_column(CATEGORY)]
RECORD = hr.io.serialize_example({"x": [1, 2]})


def write_files():
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    Path("given").mkdir()
    Path("given/a.csv").write_text("1,2\n3,4\n5,6\n")
    pq.write_table(pa.table({"x": [1, 2]}), "given/a.parquet")
    Image.fromarray(PIXELS).save("given/a.png")
    with hr.io.TFRecordWriter("given/a.tfrecord") as writer:
        writer.write(RECORD)
    with hr.summary.FileWriter("given/log") as writer:
        writer.add_scalar("loss", 1.0)
    iter(numbers()).save("given/state.json")


@functools.cache
def deaf_socket():
    """Holds a port of this machine, on which nobody listens."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def dead_handle():
    return "headrace://{}:{}/".format(*deaf_socket().getsockname()) + "0" * 32


def numbers():
    return Dataset.range(6)


def rows():
    return Dataset.from_tensor_slices(np.ones((6, 2), np.int64))


def labelled():
    return Dataset.from_tensor_slices((FEATURES, np.array([0, 1]))).batch(2)


def same(element, *_):
    return element


def unpicklable():
    lock = threading.Lock()
    return numbers().map(lambda element: (element, lock.locked()))


def sample(*args, on=None, **kwargs):
    """The arguments of a call. `on` makes the object, where its class's sample will not do."""
    return on, args, kwargs


def _datasets():
    import pyarrow as pa

    pair = [numbers(), numbers()]
    return {
        "from_tensor_slices": sample(tensors=np.arange(3)),
        "from_tensors": sample(tensors=np.arange(3)),
        "range": sample(5),
        "from_generator": sample(generator=lambda *_: [1, 2], output_types=np.int64),
        "from_indexable": sample(source=[1, 2]),
        "from_handle": sample(handle=dead_handle()),
        "from_arrow": sample(source=pa.table({"x": [1, 2]})),
        "list_files": sample(file_pattern="given/*.csv"),
        "zip": sample(numbers()),
        "concatenate": sample(dataset=numbers()),
        "sample_from_datasets": sample(datasets=pair),
        "choose_from_datasets": sample(datasets=pair, choice_dataset=Dataset.range(2)),
        "flat_map": sample(map_func=Dataset.range),
        "interleave": sample(map_func=Dataset.range),
        "map": sample(map_func=same),
        "random_map": sample(fn=same),
        "filter": sample(predicate=lambda element: element > 0),
        "take_while": sample(predicate=lambda element: element < 3),
        "scan": sample(initial_state=0, scan_func=lambda state, element: (state, element)),
        "reduce": sample(initial_state=0, reduce_func=same),
        "apply": sample(transformation_func=same),
        "shuffle": sample(buffer_size=3),
        "take": sample(count=2),
        "skip": sample(count=2),
        "shard": sample(num_shards=2, index=0),
        "shard_batches": sample(num_shards=2, index=0, on=lambda: numbers().batch(2)),
        "split": sample(fractions=[0.5, 0.5]),
        "batch": sample(batch_size=2),
        "padded_batch": sample(batch_size=2, on=rows),
        "ragged_batch": sample(batch_size=2, on=rows),
        "rebatch": sample(batch_size=3, on=rows),
        "unbatch": sample(on=rows),
        "window": sample(size=2),
        "group_by_window": sample(key_func=same, reduce_func=lambda _, rows: rows, window_size=2),
        "bucket_by_sequence_length": sample(
            element_length_func=len, bucket_boundaries=[3], bucket_batch_sizes=[2, 2], on=rows
        ),
        "prefetch": sample(buffer_size=2),
        "prefetch_to_device": sample(device="cpu"),
        "with_options": sample(options=hr.Options()),
        "get_single_element": sample(on=lambda: Dataset.range(1)),
        "to_keras": sample(on=labelled),
    }


def _images():
    data, rng = Path("given/a.png").read_bytes(), np.random.default_rng(0)
    return {
        "center_crop": sample(image=PIXELS, size=(4, 4)),
        "decode": sample(data=data),
        "decode_random_resized_crop": sample(data=data, size=(4, 4), rng=rng),
        "random_flip_left_right": sample(image=PIXELS, rng=rng),
        "resize": sample(image=PIXELS, size=(4, 4)),
    }


def _pooling():
    calls = {}
    for rank in (1, 2, 3):
        batch = np.ones((4,) * (rank + 2), np.float32)
        for function, layer in (("avg", "Average"), ("max", "Max")):
            calls[f"{function}_pool{rank}d"] = sample(
                input=batch, ksize=2, strides=2, padding="SAME"
            )
            calls[f"{layer}Pooling{rank}D.__call__"] = sample(inputs=batch)
    return calls


def _columns():
    return {
        "bucketized_column": sample(source_column=NUMBER, boundaries=[0, 1]),
        "categorical_column_with_hash_bucket": sample(key="id", hash_bucket_size=3, dtype=np.int64),
        "categorical_column_with_identity": sample(key="id", num_buckets=3),
        "categorical_column_with_vocabulary_list": sample(key="id", vocabulary_list=[0, 1]),
        "column_slices": sample(columns=COLUMNS),
        "crossed_column": sample(keys=["id", CATEGORY], hash_bucket_size=3),
        "dense_features": sample(features=FEATURES, columns=COLUMNS),
        "embedding_column": sample(categorical_column=CATEGORY, dimension=2),
        "encode_features": sample(features=FEATURES, columns=COLUMNS),
        "indicator_column": sample(categorical_column=CATEGORY),
        "numeric_column": sample(key="x"),
    }


def _records():
    features = {"x": hr.io.FixedLenFeature([2], np.int64)}
    keyed = ("RowLengths", "RowSplits", "RowStarts", "RowLimits", "ValueRowIds")
    return {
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
        "read_file": sample(filename="given/a.csv"),
        "serialize_example": sample(features={"x": [1]}),
    }


def _summaries():
    events = next(Path("given/log").iterdir())
    return {
        "FileWriter": sample(logdir="log"),
        "FileWriter.add_scalar": sample(tag="a", value=1.0),
        "FileWriter.add_histogram": sample(tag="a", value=np.arange(5)),
        "FileWriter.add_image": sample(tag="a", value=PIXELS),
        "FileWriter.add_text": sample(tag="a", value="b"),
        "FileWriter.add_graph": sample(graph=numbers()),
        "read_events": sample(path=events),
        "slim": sample(path=events, out="slim", progress=False),
    }


def samples():
    """By public name. A callable that needs no argument needs no entry."""
    state = iter(numbers()).state_dict()
    calls = {
        "CsvDataset": sample(filenames="given/a.csv", record_defaults=[0, 0]),
        "make_csv_dataset": sample(file_pattern="given/a.csv", batch_size=2, shuffle_buffer_size=4),
        "FixedLengthRecordDataset": sample(filenames="given/a.csv", record_bytes=4),
        "ParquetDataset": sample(filenames="given/a.parquet"),
        "TFRecordDataset": sample(filenames="given/a.tfrecord"),
        "TextLineDataset": sample(filenames="given/a.csv"),
        "Dataset": sample(plan=numbers()._plan),
        "Iterator": sample(plan=numbers()._plan),
        "Iterator.load_state_dict": sample(state_dict=state),
        "Iterator.save": sample(path="state.json"),
        "Iterator.restore": sample(path="given/state.json"),
        "DatasetSpec": sample(element_spec=hr.TensorSpec([])),
        "TensorSpec": sample(shape=[2]),
        "RaggedSpec": sample(shape=[None, None]),
        "SparseSpec": sample(shape=[2]),
        "Ragged": sample(values=np.arange(3), offsets=[0, 1, 3]),
        "Ragged.from_rows": sample(rows=[[1], [2, 3]]),
        "Ragged.__getitem__": sample(rows=0),
        "Sparse": sample(indices=[[0]], values=[1], dense_shape=[2]),
        "numpy_input_fn": sample(x=np.arange(4), shuffle=True),
        "one_host_numpy_dataset": sample(arrays=np.arange(4), colocate_with="cpu"),
        "profile": sample(dataset=numbers()),
        "Profile": sample(**vars(hr.profile(numbers()))),
        "Profile.write": sample(writer=hr.summary.FileWriter("given/profile")),
        "keras.DenseFeatures": sample(feature_columns=COLUMNS),
        "keras.DenseFeatures.__call__": sample(features=fc.encode_features(FEATURES, COLUMNS)),
        "keras.ExactResume": sample(directory="resume"),
        "torch.TorchDataset": sample(plan=numbers()._plan),
        "torch.TorchDataset.load_state_dict": sample(state_dict=state),
        "distributed.share": sample(dataset=unpicklable()),
        "distributed.release": sample(handle="no handle"),
    }
    groups = {
        "Dataset": _datasets(),
        "image": _images(),
        "nn": _pooling(),
        "feature_column": _columns(),
        "io": _records(),
        "summary": _summaries(),
    }
    for prefix, group in groups.items():
        calls |= {f"{prefix}.{name}": call for name, call in group.items()}
    return calls
