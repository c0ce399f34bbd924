"""The functions of `tf.data.experimental`: mostly older spellings of `Dataset`'s methods."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace import dataset as plain
from headrace._core.data.checks import AUTOTUNE
from headrace.tensorflow import nest
from headrace.tensorflow.data.dataset import Dataset, adopt, argument
from headrace.tensorflow.data.functions import element, own_element
from headrace.tensorflow.data.readers import TFRecordDataset
from headrace.tensorflow.dtypes import string
from headrace.tensorflow.errors import InvalidArgumentError
from headrace.tensorflow.making import zeros_like
from headrace.tensorflow.wrapping import wrap

__all__ = [
    "Counter", "RandomDataset", "Reducer", "TFRecordWriter", "assert_cardinality", "at",
    "bucket_by_sequence_length", "cardinality", "choose_from_datasets", "dense_to_ragged_batch",
    "dense_to_sparse_batch", "enable_debug_mode", "enumerate_dataset", "from_list",
    "get_next_as_optional", "get_single_element", "get_structure", "group_by_reducer",
    "group_by_window", "ignore_errors", "index_table_from_dataset", "load",
    "make_batched_features_dataset", "map_and_batch", "pad_to_cardinality", "parallel_interleave",
    "parse_example_dataset", "rejection_resample", "sample_from_datasets", "save", "scan",
    "shuffle_and_repeat", "snapshot", "table_from_dataset", "take_while", "unbatch", "unique",
]  # fmt: skip

Transformation = Callable[[Dataset], Any]

Counter, RandomDataset, load, save = Dataset.counter, Dataset.random, Dataset.load, Dataset.save
cardinality, get_single_element = Dataset.cardinality, Dataset.get_single_element
choose_from_datasets = Dataset.choose_from_datasets
sample_from_datasets = Dataset.sample_from_datasets


def _for_apply(method: str) -> Callable[..., Transformation]:
    return lambda *args, **kwargs: lambda dataset: getattr(dataset, method)(*args, **kwargs)


assert_cardinality = _for_apply("assert_cardinality")
bucket_by_sequence_length = _for_apply("bucket_by_sequence_length")
dense_to_ragged_batch = _for_apply("ragged_batch")
dense_to_sparse_batch = _for_apply("sparse_batch")
enumerate_dataset = _for_apply("enumerate")
group_by_window = _for_apply("group_by_window")
ignore_errors = _for_apply("ignore_errors")
rejection_resample = _for_apply("rejection_resample")
scan = _for_apply("scan")
snapshot = _for_apply("snapshot")
take_while = _for_apply("take_while")
unbatch = _for_apply("unbatch")
unique = _for_apply("unique")


def get_structure(dataset_or_iterator: Any) -> Any:
    return dataset_or_iterator.element_spec


def from_list(elements: Any, name: str | None = None) -> Dataset:
    return Dataset.from_indexable(_Items(map(own_element, elements)), name)  # type: ignore[return-value]


def picked_from(elements: list[Any], *parts: list[int]) -> list[Dataset]:
    """A dataset for each list of positions. Unlike with `from_list`, a state notices others."""
    items = _Items(map(element, elements))
    positions = (plain.Dataset.from_tensor_slices(np.array(part, np.int64)) for part in parts)
    return [adopt(rows.map(items.__getitem__)) for rows in positions]


class _Items(list[Any]):
    """Unlike a list, it is not taken for a setting."""


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def map_and_batch(
    map_func: Any,
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    calls = AUTOTUNE if num_parallel_batches else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def parallel_interleave(
    map_func: Any, cycle_length: Any, block_length: Any = 1, sloppy: Any = False, **buffers: Any
) -> Transformation:
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, cycle_length)


def at(dataset: Dataset, index: Any) -> Any:
    return dataset.at(index)


def get_next_as_optional(iterator: Any) -> Any:
    return iterator.get_next_as_optional()


def parse_example_dataset(
    features: Any, num_parallel_calls: Any = 1, deterministic: Any = None
) -> Transformation:
    from headrace.tensorflow import io

    return lambda dataset: dataset.map(functools.partial(io.parse_example, features=features))


def _labelled(label_key: str, features: dict[str, Any]) -> Any:
    return features, features.pop(label_key)


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    reader: Any = None,
    label_key: str | None = None,
    reader_args: Any = None,
    num_epochs: Any = None,
    shuffle: Any = True,
    shuffle_buffer_size: Any = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    reader_num_threads: Any = None,
    parser_num_threads: Any = None,
    sloppy_ordering: Any = False,
    drop_final_batch: Any = False,
) -> Any:
    if label_key and label_key not in features:
        raise ValueError(f"label_key must be one of the features, got {label_key!r}")
    files: Any = Dataset.list_files(file_pattern, shuffle, shuffle_seed)
    rows = files.interleave(
        lambda path: (reader or TFRecordDataset)(path, *(reader_args or ())),
        reader_num_threads or 1,
    )
    rows = rows.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else rows
    batches = rows.repeat(num_epochs).batch(batch_size, drop_final_batch or num_epochs is None)
    parsed = batches.apply(parse_example_dataset(features))
    parsed = parsed.map(functools.partial(_labelled, label_key)) if label_key else parsed
    return parsed.prefetch(prefetch_buffer_size or AUTOTUNE)


class TFRecordWriter(NamedTuple):
    filename: Any
    compression_type: str | None = None

    def write(self, dataset: Dataset) -> None:
        from headrace.tensorflow import io

        with io.TFRecordWriter(argument(self.filename), self.compression_type) as writer:
            for record in dataset.as_numpy_iterator():
                writer.write(record)


def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = None,
    hasher_spec: None = None,
    key_dtype: Any = string,
    name: Any = None,
) -> Any:
    from headrace.tensorflow import lookup

    if hasher_spec is not None:
        raise ValueError("hasher_spec must be None: unknown keys always get the fast hash")
    pairs = dataset.take(vocab_size) if vocab_size else dataset
    columns = pairs.batch(2**31 - 1).get_single_element()
    known = lookup.KeyValueTensorInitializer(*columns)
    if num_oov_buckets:
        return lookup.StaticVocabularyTable(known, num_oov_buckets)
    usual = -1 if known.value_dtype.is_numeric else ""
    return lookup.StaticHashTable(known, usual if default_value is None else default_value)


def index_table_from_dataset(dataset: Any = None, *args: Any, **kwargs: Any) -> Any:
    return table_from_dataset(dataset.enumerate().map(lambda n, key: (key, n)), *args, **kwargs)


def _marked(mask_key: str, is_real: bool, row: Any) -> Any:
    return {**(row if is_real else nest.map_structure(zeros_like, row)), mask_key: is_real}


def pad_to_cardinality(cardinality: Any, mask_key: str = "valid") -> Transformation:
    def pad(dataset: Dataset) -> Any:
        real, blank = (dataset.map(functools.partial(_marked, mask_key, b)) for b in (True, False))
        if int(dataset.cardinality()) > int(cardinality):
            raise InvalidArgumentError(f"the dataset has more than {cardinality} elements")
        return real.concatenate(blank.take(1).cache().repeat()).take(cardinality)

    return pad


class Reducer(NamedTuple):
    init_func: Any
    reduce_func: Any
    finalize_func: Any


def _reduced(dataset: Dataset, key_func: Any, reducer: Reducer, _: Any) -> Dataset:
    states: dict[int, Any] = {}
    for row in dataset:
        key = key_func(*row) if type(row) is tuple else key_func(row)
        state = states[int(key)] if int(key) in states else reducer.init_func(key)
        states[int(key)] = reducer.reduce_func(wrap(element(state)), row)
    return from_list([states[key] for key in sorted(states)]).map(reducer.finalize_func)


def group_by_reducer(key_func: Any, reducer: Reducer) -> Transformation:
    return lambda dataset: Dataset.from_tensors(0).flat_map(
        functools.partial(_reduced, dataset, key_func, reducer)
    )


def enable_debug_mode() -> None:
    """Functions always run eagerly here."""
