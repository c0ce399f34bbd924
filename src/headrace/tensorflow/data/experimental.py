"""`tf.data.experimental`: mostly older spellings of `Dataset`'s methods."""

from collections.abc import Callable
from typing import Any

from headrace._core.data.checks import AUTOTUNE as AUTOTUNE
from headrace._core.plan.facts import INFINITE_CARDINALITY as INFINITE_CARDINALITY
from headrace._core.plan.facts import UNKNOWN_CARDINALITY as UNKNOWN_CARDINALITY
from headrace.tensorflow.data.dataset import Dataset
from headrace.tensorflow.data.functions import element
from headrace.tensorflow.data.iterator import Optional as Optional
from headrace.tensorflow.data.options import AutoShardPolicy as AutoShardPolicy
from headrace.tensorflow.data.options import ExternalStatePolicy as ExternalStatePolicy
from headrace.tensorflow.data.options import Settings
from headrace.tensorflow.data.readers import CsvDataset as CsvDataset
from headrace.tensorflow.data.readers import make_csv_dataset as make_csv_dataset
from headrace.tensorflow.scope import out_of_scope

Transformation = Callable[[Dataset], Any]

AutotuneOptions = DistributeOptions = OptimizationOptions = ThreadingOptions = Settings
Counter, RandomDataset, load, save = Dataset.counter, Dataset.random, Dataset.load, Dataset.save
cardinality, get_single_element = Dataset.cardinality, Dataset.get_single_element
choose_from_datasets = Dataset.choose_from_datasets
sample_from_datasets = Dataset.sample_from_datasets


def _for_apply(method: str) -> Callable[..., Transformation]:
    return lambda *args, **kwargs: lambda dataset: getattr(dataset, method)(*args, **kwargs)


assert_cardinality = _for_apply("assert_cardinality")
bucket_by_sequence_length = _for_apply("bucket_by_sequence_length")
dense_to_ragged_batch = _for_apply("ragged_batch")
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
    return Dataset.from_indexable(_Items(map(element, elements)), name)  # type: ignore[return-value]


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


def enable_debug_mode() -> None:
    """Functions always run eagerly here."""


__getattr__ = out_of_scope(__name__)
