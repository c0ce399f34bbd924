"""Copies to a device."""

import headrace as hr
from support.contract_rows import Row, columns


def from_device(dataset):
    """Tensors become arrays again, so that the checks for all operators apply."""
    return dataset.map(
        lambda row: {key: x.numpy() if hasattr(x, "numpy") else x for key, x in row.items()}
    )


# fmt: off
TABLE = [
    Row("one_host_numpy_dataset", 9,
        lambda: from_device(hr.one_host_numpy_dataset(columns(), "cpu"))),
    Row("prefetch_to_device", 9, lambda d: from_device(d.prefetch_to_device("cpu"))),
]
# fmt: on
