"""`hr.tfds` with tensors, which stands in for `tensorflow_datasets` under `installed()`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from headrace import dataset
from headrace._core.data import nest
from headrace.tensorflow.data.dataset import Dataset, adopt
from headrace.tensorflow.data.options import Options
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.wrapping import wrap
from headrace.tfds import decode, decoding, info, loading, read_config, splits
from headrace.tfds import features as kinds
from headrace.tfds.splits import Split, even_splits


class _Image(kinds.Image):
    def decode_example(self, example: Any) -> Any:
        return wrap(super().decode_example(example))


def _for_tensors(feature: Any) -> Any:
    """Text is bytes, and an image that is decoded late is a tensor."""
    if isinstance(feature, kinds.FeaturesDict):
        return kinds.FeaturesDict({name: _for_tensors(part) for name, part in feature.items()})
    if isinstance(feature, kinds.Sequence):
        return replace(feature, feature=_for_tensors(feature.feature))
    if isinstance(feature, kinds.Image):
        return _Image(**vars(feature))
    return replace(feature, dtype=bytes) if feature.dtype is str else feature


@dataclass(eq=False)
class ReadConfig(read_config.ReadConfig):
    options: Any = field(default_factory=Options)


class _Builder(loading.Builder):
    _slices = staticmethod(Dataset.from_tensor_slices)
    _id = replace(decoding.ID, tensor=_for_tensors(decoding.ID.tensor))

    def __init__(self, plain: loading.Builder) -> None:
        super().__init__(replace(plain.info, features=_for_tensors(plain.info.features)))

    def _adopted(self, rows: dataset.Dataset) -> Any:
        return adopt(rows)


def builder(name: str, *, try_gcs: bool = False, **builder_kwargs: Any) -> Any:
    """`try_gcs` has no effect: only `data_dir` is read."""
    return _Builder(loading.builder(name, **builder_kwargs))


def builder_from_directory(builder_dir: Any) -> Any:
    return _Builder(loading.builder_from_directory(builder_dir))


def load(
    name: str,
    *,
    data_dir: Any = None,
    with_info: bool = False,
    download: bool = True,
    try_gcs: bool = False,
    builder_kwargs: Any = None,
    download_and_prepare_kwargs: Any = None,
    as_dataset_kwargs: Any = None,
    **reading: Any,
) -> Any:
    """Nothing is downloaded: `headrace tfds prepare` makes the folder."""
    found = builder(name, **{"data_dir": data_dir, **(builder_kwargs or {})})
    datasets = found.as_dataset(**reading | (as_dataset_kwargs or {}))
    return (datasets, found.info) if with_info else datasets


@dataclass(frozen=True)
class _Arrays:
    rows: Any

    def __iter__(self) -> Iterator[Any]:
        return map(as_numpy, self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def element_spec(self) -> Any:
        return self.rows.element_spec


def as_numpy(dataset: Any) -> Any:
    """Arrays in place of the tensors in a nest, and in place of those that its datasets give."""
    return nest.map_leaves(lambda x: _Arrays(x) if isinstance(x, Dataset) else _array(x), dataset)


def _array(value: Any) -> Any:
    return value.numpy() if hasattr(value, "ndim") and hasattr(value, "numpy") else value


def split_for_jax_process(
    split: str,
    *,
    process_index: Any = None,
    process_count: Any = None,
    drop_remainder: bool = False,
) -> str:
    if process_index is None or process_count is None:
        import jax

        process_index = jax.process_index() if process_index is None else process_index
        process_count = jax.process_count() if process_count is None else process_count
    return even_splits(split, process_count, drop_remainder=drop_remainder)[int(process_index)]


def _read_instruction(
    split_name: str, from_: Any = None, to: Any = None, unit: str = "abs", rounding: str = "closest"
) -> str:
    if unit not in ("abs", "%", "shard") or rounding != "closest":
        raise ValueError("unit must be 'abs', '%' or 'shard', and rounding 'closest'")
    edges = ["" if edge is None else f"{edge}{unit.removeprefix('abs')}" for edge in (from_, to)]
    return splits.Sum(f"{split_name}[{':'.join(edges)}]" if any(edges) else split_name)


def disable_progress_bar() -> None:
    """There is none."""


core = SimpleNamespace(
    DatasetBuilder=loading.Builder,
    DatasetInfo=info.DatasetInfo,
    ReadInstruction=_read_instruction,
    SplitDict=splits.SplitDict,
    SplitInfo=splits.SplitInfo,
    dataset_builder=SimpleNamespace(DatasetBuilder=loading.Builder),
)
features = SimpleNamespace(
    Dataset=kinds.Steps,
    **{
        name: getattr(kinds, name)
        for name in ("Audio", "ClassLabel", "FeaturesDict", "Image", "Sequence", "Tensor", "Text")
    },
)
public_api = sys.modules[__name__]
__path__: list[
    str
] = []  # So that `import tensorflow_datasets.decode` reaches `installed`'s finder.
__all__ = ["Split", "decode", "even_splits"]
__getattr__ = out_of_scope(__name__)
