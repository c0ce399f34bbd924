"""`tf.keras.utils`."""

import functools
import inspect
import operator
import random
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.spec import TensorSpec
from headrace.folders import audio, images, text, timeseries
from headrace.folders.datasets import FileKind, from_directory
from headrace.tensorflow import draws
from headrace.tensorflow.data.dataset import Dataset, adopt, argument
from headrace.tensorflow.data.transformations import picked_from
from headrace.tensorflow.keras.pictures import *  # noqa: F403
from headrace.tensorflow.random import set_seed
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Function, Tensor
from headrace.tensorflow.wrapping import unwrap


def _adopted(made: Any) -> Any:
    if isinstance(made, tuple):
        return list(map(_adopted, made))
    dataset = adopt(made)
    vars(dataset).update(class_names=made.class_names, file_paths=made.file_paths)
    return dataset


def _loader(load: Function) -> Function:
    @functools.wraps(load)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _adopted(load(*argument(args), **argument(kwargs)))

    return call


def _text_as_bytes(*args: Any, **kwargs: Any) -> Any:
    """Keras decodes nothing, so any file can be read, and `max_length` may cut a character."""
    bound = inspect.signature(text.text_dataset_from_directory).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if given.pop("encoding") is not None:
        raise TypeError(
            "encoding is an argument of hr.text_dataset_from_directory; here text is bytes"
        )
    if (limit := given.pop("max_length")) is not None:
        limit = checks.integer("max_length", limit, 0)
    cut, spec = operator.itemgetter(slice(limit)), TensorSpec((), bytes)
    kind = FileKind(
        "text_dataset_from_directory", (".txt",), cut, spec, f"bytes, max_length={limit}"
    )
    return from_directory(kind, **given)


image_dataset_from_directory = _loader(images.image_dataset_from_directory)
audio_dataset_from_directory = _loader(audio.audio_dataset_from_directory)
text_dataset_from_directory = _loader(_text_as_bytes)


def timeseries_dataset_from_array(data: Any, targets: Any, *args: Any, **kwargs: Any) -> Any:
    arrays = unwrap(data), unwrap(targets)
    return adopt(
        timeseries.timeseries_dataset_from_array(*arrays, *argument(args), **argument(kwargs))
    )


def _rows_in(name: str, size: Any, total: int) -> int:
    """`size` is a number of rows, or a share of them."""
    count = round(size * total) if isinstance(size, float) else checks.integer(name, size)
    if not 0 < count < total:
        raise ValueError(f"{name} must take some of the {total} rows, but not all; got {size}")
    return count


def split_dataset(
    dataset: Any,
    left_size: Any = None,
    right_size: Any = None,
    shuffle: bool = False,
    seed: int | None = None,
) -> tuple[Dataset, Dataset]:
    """As in Keras, all rows are read once, and held."""
    if left_size is None and right_size is None:
        raise ValueError("give left_size, right_size or both")
    if not isinstance(dataset, Dataset):
        dataset = Dataset.from_tensor_slices(tuple(dataset) if type(dataset) is list else dataset)
    total = len(rows := list(dataset))
    left = 0 if left_size is None else _rows_in("left_size", left_size, total)
    right = total - left if right_size is None else _rows_in("right_size", right_size, total)
    if left + right > total:
        raise ValueError(f"left_size and right_size take {left + right} of only {total} rows")
    order = list(range(total))
    if shuffle:  # Without a seed too, a restarted program must split as before.
        chosen = draws.generator(0).integers(10**6) if seed is None else seed
        random.Random(int(chosen)).shuffle(order)
    first, second = picked_from(rows, order[: left or total - right], order[-right:])
    return first, second


def set_random_seed(seed: int) -> None:
    random.seed(checks.integer("seed", seed))
    np.random.seed(seed)
    set_seed(seed)


def normalize(x: Any, axis: int = -1, order: int = 2) -> Any:
    values = np.asarray(x)
    norms = np.linalg.norm(values, order, axis, keepdims=True)
    scaled = values / np.where(norms == 0, 1, norms)
    return Tensor(scaled) if isinstance(x, Tensor) else scaled


def to_categorical(x: Any, num_classes: int | None = None) -> Any:
    """A tensor gives a tensor of float32, and anything else an array of float64."""
    ids, is_tensor = np.asarray(x, np.int64), isinstance(x, Tensor)
    count = int(num_classes or ids.max() + 1)
    if is_tensor:
        return Tensor((ids[..., None] == np.arange(count)).astype(np.float32))
    ids = ids[..., 0] if ids.ndim > 1 and ids.shape[-1] == 1 else ids
    result = np.zeros((*ids.shape, count))
    np.put_along_axis(result, ids[..., None], 1, axis=-1)
    return result


def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Any:
    if not {padding, truncating} <= {"pre", "post"}:
        raise ValueError(
            f"padding and truncating are 'pre' or 'post', got {padding!r} and {truncating!r}"
        )
    rows = [np.asarray(row, dtype) for row in sequences]
    width = max(map(len, rows)) if maxlen is None else maxlen
    inner = next((row.shape[1:] for row in rows if len(row)), ())
    result = np.full((len(rows), width, *inner), value, dtype)
    for padded, row in zip(result, rows, strict=True):
        if count := min(len(row), width):
            kept = row[-count:] if truncating == "pre" else row[:count]
            padded[slice(-count, None) if padding == "pre" else slice(count)] = kept
    return result


__getattr__ = out_of_scope(__name__)
