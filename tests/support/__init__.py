"""Helpers shared by the tests."""

import contextlib
import importlib
import itertools
import json
import pkgutil
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import headrace as hr
from headrace._core.run import context

TESTS = Path(__file__).parents[1]
MAX_OUTCOMES = 100_000


class RowError(Exception):
    """What user functions in the tests raise. The engine never raises it by itself."""


@dataclass(frozen=True)
class Failure:
    """An error, recorded in the place where an iterator raised it."""

    kind: type
    message: str
    notes: tuple = ()


def each_outcome(iterator):
    """Yield elements, and a `Failure` for each error, until the iterator ends."""
    for _ in range(MAX_OUTCOMES):
        try:
            outcome = next(iterator)
        except StopIteration:
            return
        except Exception as error:
            notes = tuple(getattr(error, "__notes__", ()))
            outcome = Failure(type(error), str(error), notes)
        yield outcome
    raise AssertionError(f"the iterator did not end; its last outcome was {outcome}")


def outcomes(iterable, limit=None):
    """List the elements and errors of an iterator or a dataset, up to `limit`."""
    return list(itertools.islice(each_outcome(iter(iterable)), limit))


def parts_of(value):
    """The arrays that make up a `Ragged` or a `Sparse`."""
    if isinstance(value, hr.Ragged):
        return value.values, value.offsets
    return value.indices, value.values, value.dense_shape


def plain(value):
    """Turn an element into Python data, for tests in which dtypes do not matter."""
    if isinstance(value, Failure):
        return value.kind
    if isinstance(value, hr.Ragged):
        return value.to_list()
    if isinstance(value, hr.Sparse):
        return plain(parts_of(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(plain(item) for item in value)
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def values(iterable, limit=None):
    """Like `outcomes`, as Python data, with the class of each error in its place."""
    return [plain(outcome) for outcome in outcomes(iterable, limit)]


def frozen(value):
    """Copy an element into a form whose `==` sees nesting, types, dtypes and shapes."""
    kind = type(value).__name__
    if isinstance(value, (hr.Ragged, hr.Sparse)):
        return (kind, *map(frozen, parts_of(value)))
    if isinstance(value, dict):
        return (kind, *((key, frozen(item)) for key, item in value.items()))
    if isinstance(value, (tuple, list)):
        return (kind, *(frozen(item) for item in value))
    if isinstance(value, (np.ndarray, np.generic)):
        # Through repr, NaN equals NaN and -0.0 differs from 0.0.
        return (kind, str(value.dtype), value.shape, repr(value.tolist()))
    return (kind, value)


def assert_same(got, want, where=""):
    assert frozen(got) == frozen(want), where


def leaves(element):
    if isinstance(element, dict):
        return [leaf for key in sorted(element) for leaf in leaves(element[key])]
    if isinstance(element, tuple):
        return [leaf for item in element for leaf in leaves(item)]
    return [element]


def scribble(element):
    """Overwrite every array of an element and empty its dicts, as its owner may."""
    if isinstance(element, np.ndarray):
        assert element.flags.writeable
        element[...] = "?" if element.dtype.kind in "OSUT" else 99
    elif isinstance(element, (hr.Ragged, hr.Sparse)):
        scribble(parts_of(element))
    elif isinstance(element, tuple):
        for item in element:
            scribble(item)
    elif isinstance(element, dict):
        while element:
            scribble(element.popitem()[1])


def saved(iterator):
    """The iterator's state, after a trip through strict JSON."""
    return json.loads(json.dumps(iterator.state_dict(), allow_nan=False))


def restored(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state)
    return iterator


def stream(count):
    """The rows of `Dataset.range(count)`, from a source without random access."""
    return hr.Dataset.from_generator(
        lambda: iter(range(count)), output_signature=hr.TensorSpec((), np.int64)
    )


def fail_on(*bad):
    """A function for `map` that raises on the given values and passes the rest."""

    def check(value):
        if value in bad:
            raise RowError(f"bad row {value}")
        return value

    return check


def with_budget(dataset, budget):
    return dataset.with_options(hr.Options(memory_budget=budget))


def traced(work):
    """What `work` returns, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def with_optimizer(dataset, optimize):
    return dataset.with_options(hr.Options(optimize=optimize))


@contextlib.contextmanager
def block_rows(rows):
    """Set the block size of iterators that start inside; None keeps the default."""
    before = context.BLOCK_ROWS
    context.BLOCK_ROWS = rows or before
    try:
        yield
    finally:
        context.BLOCK_ROWS = before


def worker_threads():
    return {t for t in threading.enumerate() if t.name.startswith("headrace-")}


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


@contextlib.contextmanager
def no_leaked_threads():
    before = worker_threads()
    yield
    assert wait_until(lambda: worker_threads() <= before, 5), worker_threads() - before


def start_python(*parts, args=()):
    """Start a new interpreter on the given pieces of code, with the usual imports."""
    imports = "import json, os, sys\nimport numpy as np\nimport headrace as hr"
    code = "\n".join([imports, *map(textwrap.dedent, parts)])
    return subprocess.Popen(
        [sys.executable, "-u", "-c", code, *map(str, args)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, seconds=40):
    """Wait for a process from `start_python`, and kill it if it hangs."""
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_python(*parts, args=()):
    """Run code in a new interpreter and return the JSON value that it prints."""
    result = finish(start_python(*parts, args=args))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def modules_of(package):
    """Import every module of a package, in the order of their names."""
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]
