"""The datasets that read files."""

import itertools
from typing import Any

import numpy as np

from headrace.readers import csv, records
from headrace.tensorflow.conversion import array
from headrace.tensorflow.data.dataset import Dataset, argument, converting
from headrace.tensorflow.dtypes import DType, string


def _paths(filenames: Any) -> Any:
    return filenames.ravel().tolist() if isinstance(filenames, np.ndarray) else filenames


class _Reader(Dataset):
    _open: Any

    def __init__(self, filenames: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(self._open(_paths(filenames), *args, **kwargs))


class TFRecordDataset(_Reader):
    _open = staticmethod(converting(records.TFRecordDataset))


class FixedLengthRecordDataset(_Reader):
    _open = staticmethod(converting(records.FixedLengthRecordDataset))


class TextLineDataset(_Reader):
    _open = staticmethod(converting(records.TextLineDataset))

    def __init__(self, filenames: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(filenames, *args, **{"encoding": None, **kwargs})


def _default(value: Any) -> Any:
    """A dtype for a column that is required, or an array with the value for missing cells."""
    if isinstance(value, DType):
        return bytes if value is string else value.stored
    found = np.asarray(array(value))
    if found.dtype == object:
        return found.item() if found.size else bytes
    return found


def _as_written(settings: dict[str, Any]) -> dict[str, Any]:
    """TensorFlow detects nothing about how a file is written."""
    return {"decimal": ".", "thousands": "", "skip_rows": 0, **argument(settings)}


class CsvDataset(_Reader):
    _open = staticmethod(converting(csv.CsvDataset))

    def __init__(
        self,
        filenames: Any,
        record_defaults: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        given = compression_type, buffer_size, header, field_delim, *args
        defaults = list(map(_default, record_defaults))
        super().__init__(filenames, defaults, *given, **_as_written(kwargs))


def _inferred_default(cells: list[bytes]) -> Any:
    """The zero of the first dtype that holds every cell."""
    filled = [cell for cell in cells if cell]
    with np.errstate(all="ignore"):
        for parse, dtype in ((int, np.int32), (int, np.int64), (float, np.float32), (float, float)):
            try:
                if filled and not (np.array(list(map(parse, filled)), dtype) == np.inf).any():
                    return np.zeros((), dtype)
            except (ValueError, OverflowError):
                pass
    return b""


def make_csv_dataset(
    file_pattern: Any,
    batch_size: Any,
    column_names: Any = None,
    column_defaults: Any = None,
    label_name: Any = None,
    select_columns: Any = None,
    field_delim: Any = ",",
    use_quote_delim: Any = True,
    na_value: Any = "",
    header: Any = True,
    num_epochs: Any = None,
    shuffle: Any = True,
    shuffle_buffer_size: Any = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    num_parallel_reads: Any = None,
    sloppy: Any = False,
    num_rows_for_inference: Any = 100,
    compression_type: Any = None,
    ignore_errors: Any = False,
    encoding: Any = "utf-8",
    **kwargs: Any,
) -> Any:
    """Types come from the first rows, and a missing cell is 0 or empty text."""
    given = dict(locals())
    del given["kwargs"]
    settings = _as_written(given | kwargs | {"file_pattern": _paths(file_pattern)})
    read = converting(csv.make_csv_dataset)
    if column_defaults is None:
        in_order = {"shuffle": False, "num_epochs": 1, "num_parallel_reads": None}
        look = settings | in_order | {"label_name": None, "num_rows_for_inference": 1}
        names = list(read(**look)._plain.element_spec)
        look |= {
            "column_defaults": [b""] * len(names),
            "batch_size": num_rows_for_inference or 4096,
        }
        batches = itertools.islice(read(**look)._plain, 1 if num_rows_for_inference else None)
        cells: dict[str, list[bytes]] = {name: [] for name in names}
        for batch in batches:
            for name in names:
                cells[name] += batch[name].tolist()
        defaults = list(map(_inferred_default, cells.values()))
    else:
        defaults = list(map(_default, column_defaults))
    return read(**settings | {"column_defaults": defaults})
