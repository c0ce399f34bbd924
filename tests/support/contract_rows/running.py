"""Operators that change how a pipeline runs, and methods that only look at it."""

import tempfile
from pathlib import Path

import headrace as hr
from support.contract_rows import (
    UNKNOWN,
    Row,
)


def new_cache_path():
    return Path(tempfile.mkdtemp(dir="."), "cache")


# fmt: off
TABLE = [
    Row("cache", 9, lambda d: d.cache()),
    Row("cache/file", 9, lambda d: d.cache("cache")),
    Row("cache/unwritten-file", 9, lambda d: d.cache(new_cache_path())),
    Row("prefetch", 9, lambda d: d.prefetch(2)),
    Row("prefetch/autotune", 9, lambda d: d.prefetch(hr.AUTOTUNE)),
    Row("ignore_errors", UNKNOWN, lambda d: d.ignore_errors()),
    Row("apply", 8, lambda d: d.apply(lambda inner: inner.skip(1))),
    Row("with_options", 9, lambda d: d.with_options(hr.Options(max_threads=1))),
]
# fmt: on

NOT_OPERATORS = {
    "as_numpy_iterator",
    "cardinality",
    "element_spec",
    "explain",
    "from_handle",  # Needs a cluster; test_ray.py has its contract.
    "get_single_element",
    "iterator",
    "options",
    "reduce",
    "to_keras",
    "to_torch",
}
