"""Every argument of every public callable takes a bad value, or refuses it by name.

The walk runs in subprocesses with capped memory and time. To repeat a part of it, run this file in
an empty folder, with tests/ on PYTHONPATH: `python test_every_argument.py core Dataset.batch`.
"""

import contextlib
import faulthandler
import importlib.util
import inspect
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.testing  # SciPy may import it later, and in NumPy 2.0 that starts a program.
import pytest
from support import modules_of
from support import sample_calls as table
from support.sample_calls.distributed import deaf_socket
from support.sample_calls.feature_column import FEATURES
from support.sample_calls.io import RECORD

import headrace as hr
from headrace import feature_column as fc


def declared(name):
    """What the modules of sample calls define under this name."""
    return [vars(subject)[name] for subject in modules_of(table) if name in vars(subject)]


FRAMEWORK_CALLS = tuple(itertools.chain(*declared("FRAMEWORK_CALLS")))
REFUSED = ChainMap(*declared("REFUSED"))
ALSO_CALLED = ChainMap(*declared("ALSO_CALLED"))
MODULES = {
    "core": sorted(name for name in hr._LAZY_MODULES if f"{name}." not in FRAMEWORK_CALLS),
    "frameworks": sorted(name for name in hr._LAZY_MODULES if f"{name}." in FRAMEWORK_CALLS),
}
MEMORY_CAP = {"core": 3 << 30, "frameworks": 6 << 30}
MOST_GROWTH_KIB = 300 << 10
CPU_SECONDS_PER_CALL, SECONDS_PER_CALL = 10, 60
REFUSALS = (TypeError, ValueError, OSError, hr.MemoryBudgetError)
CONNECTING = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "subprocess.Popen")

NUMBERS = [0, -1, -7, 2**31, 2**63, 10**30, -(10**30), 1.5, float("nan"), float("inf")]
BAD_VALUES = [
    *NUMBERS,
    *(None, True, False, "", "text", b"bytes", {}, {"key": 1}, object(), range(10**12)),
    *([], ["text"], [None], [-7], [2**31], [10**30], [float("nan")], (2**31, 2**31), [[1], [2, 3]]),
    *(np.zeros(0), np.ones((2, 2)), np.array(1.5), [range(10**12)], {"x": range(10**12)}),
]


class Hang(BaseException):
    pass


class Forbidden(BaseException):
    pass


def methods(cls):
    """Those of headrace's own, less the ones that a framework calls or that Dataset has."""
    foreign = [base for base in cls.__mro__[1:-1] if not base.__module__.startswith("headrace")]
    if cls is not hr.Dataset and issubclass(cls, hr.Dataset):
        foreign.append(hr.Dataset)
    for name in dir(cls):
        member = getattr(cls, name)
        is_own = callable(member) and str(getattr(member, "__module__", "")).startswith("headrace")
        is_public = name[0] != "_" and not any(hasattr(base, name) for base in foreign)
        if is_own and (is_public or name in ("__call__", "__getitem__")):
            yield name


def has_foreign_constructor(cls):
    return not getattr(cls.__init__, "__module__", "headrace").startswith("headrace")


def public_callables(part):
    """The name, the callable, and the class if it is a method."""
    for prefix in ["", *MODULES[part]]:
        module = getattr(hr, prefix) if prefix else hr
        for name in vars(module).get("__all__", ()):  # TensorFlow's names have their own tests.
            member, label = getattr(module, name), f"{prefix}.{name}".lstrip(".")
            is_class = inspect.isclass(member)
            if not callable(member) or (is_class and issubclass(member, BaseException)):
                continue
            if not (is_class and has_foreign_constructor(member)):
                yield label, member, None
            for method in methods(member) if is_class else ():
                yield f"{label}.{method}", getattr(member, method), member


def use(result, label, samples):
    """Do with a result what a user would do next."""
    if isinstance(result, tuple) and result and isinstance(result[0], hr.Dataset):
        for dataset in result:
            use(dataset, label, samples)
    elif isinstance(result, hr.Dataset):
        repr(result), result.explain()
        if result.cardinality():  # Nothing can be learned from no elements.
            repr(result.element_spec)
        use(iter(result), label, samples)
    elif isinstance(result, hr.Iterator):
        with result:
            list(itertools.islice(result, 3))
            result.load_state_dict(result.state_dict())
            next(result, None)
    elif isinstance(result, hr.Options):
        use(table.numbers().map(table.same, 2).with_options(result), label, samples)
    elif isinstance(result, hr.Ragged | hr.Sparse):
        repr(result), result.to_dense()
    elif isinstance(result, hr.io.features.Feature):
        hr.io.parse_example([RECORD], {"x": result})
    elif isinstance(result, hr.io.partitions.Partition):
        feature = hr.io.RaggedFeature(np.int64, partitions=[result])
        hr.io.parse_example([hr.io.serialize_example({})], {"x": feature})
    elif isinstance(result, fc.columns.Column):
        is_dense = hasattr(result, "_width")
        fc.encode_features(FEATURES, [result if is_dense else fc.indicator_column(result)])
    elif f"{label}.__call__" in samples:
        result(**samples[f"{label}.__call__"][2])
    elif label == "numpy_input_fn":
        use(result(), label, samples)
    elif isinstance(result, int | hr.Profile) or label == "torch.DataLoader":
        repr(result)  # A DataLoader's batches are the work of the user's own objects.
    elif isinstance(result, Iterator) or label.startswith(("torch.", "Dataset.to_torch")):
        list(itertools.islice(result or (), 3))
    else:
        repr(result)
    if hasattr(result, "close"):
        result.close()


def call(label, function, cls, samples, change):
    make, args, kwargs = samples.get(label, table.sample())
    kwargs = kwargs | change
    args = (kwargs.pop("*"),) if "*" in kwargs else args
    with contextlib.ExitStack() as stack:
        if "self" in inspect.signature(function).parameters:
            made_with = samples.get(label.rpartition(".")[0], table.sample())[2]
            make = make or (table.numbers if cls is hr.Dataset else lambda: cls(**made_with))
            args = (make(), *args)
            stack.callback(getattr(args[0], "close", int))
        use(function(*args, **kwargs), label, samples)


def is_named(error, label, name, value):
    """Does the message lead to the argument?"""
    message = str(error)
    words = [name, ALSO_CALLED.get((label, name), name)]
    if any(re.search(rf"\b{word}\b", message) for word in words):
        return True
    if label in REFUSED:
        return REFUSED[label] in message
    if isinstance(error, OSError):
        return any(path in message for path in ("text", "bytes") if path in repr(value))
    return False


def peak_kib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def attempt(*arguments):
    """The call's exception or None, and the KiB by which it raised the peak of memory."""
    before, outcome = peak_kib(), None
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CALL)
    signal.alarm(SECONDS_PER_CALL)
    try:
        call(*arguments)
    except (Exception, Hang, Forbidden) as error:
        outcome = error.with_traceback(None)
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.alarm(0)
    for entry in os.scandir():
        if entry.name != "given":
            (shutil.rmtree if entry.is_dir() else os.remove)(entry.path)
    growth = peak_kib() - before
    if growth > MOST_GROWTH_KIB:
        with contextlib.suppress(OSError):  # Forget the peak, or it would hide the next one.
            Path("/proc/self/clear_refs").write_text("5")
    return outcome, growth


def walk(label, function, cls, samples):
    """Print a line for each call before it is made, and one for each fault."""
    error, _ = attempt(label, function, cls, samples, {})
    if (REFUSED[label] not in str(error)) if label in REFUSED else error:
        print(f"FAULT {label} has no valid call in support/sample_calls: {error!r}")
        return
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self" or parameter.kind is parameter.VAR_KEYWORD:
            continue
        key = "*" if parameter.kind is parameter.VAR_POSITIONAL else name
        for value in BAD_VALUES:
            case = " ".join(f"{label}({name}={value!r})".split())
            print("call", case, flush=True)
            error, growth = attempt(label, function, cls, samples, {key: value})
            if growth > MOST_GROWTH_KIB:
                print(f"FAULT {case} took {growth >> 10} MiB")
            kinds = (*REFUSALS, IndexError) if label.endswith(("__getitem__", ".at")) else REFUSALS
            if error and not (isinstance(error, kinds) and is_named(error, label, name, value)):
                print(f"FAULT {case} {type(error).__name__}: {str(error)[:300]!r}")


def confine(part):
    import resource

    def interrupt(*_):
        raise Hang

    own = deaf_socket().getsockname()

    def forbid_connections(event, arguments):
        if event in CONNECTING and own not in (arguments[:2], arguments[1]):
            raise Forbidden(event)

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP[part],) * 2)
    signal.signal(signal.SIGPROF, interrupt)  # SIGALRM ends the process, even inside native code.
    sys.addaudithook(forbid_connections)
    faulthandler.enable()
    warnings.simplefilter("ignore")


def every_label():
    return {label for part in MODULES for label, _, _ in public_callables(part)}


def main(part, only=""):
    callables = list(public_callables(part))
    Path("given").mkdir()
    for write_files in declared("write_files"):
        write_files()
    samples = ChainMap(*(make() for make in declared("samples")))
    confine(part)
    if part == "frameworks" and (stale := samples.keys() - every_label()):
        print(f"FAULT support/sample_calls has calls of what is not public: {stale}")
    for label, function, cls in callables:
        is_framework = label.startswith(FRAMEWORK_CALLS)
        if is_framework == (part == "frameworks") and re.match(only, label):
            walk(label, function, cls, samples)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is capped and measured the Linux way")
@pytest.mark.parametrize(
    ("part", "needs", "least_arguments"),
    [
        ("core", ["pyarrow", "PIL"], 400),
        ("frameworks", ["pyarrow", "PIL", "keras", "torch", "ray"], 20),
    ],
)
def test_every_argument_works_or_is_refused_by_name(part, needs, least_arguments, tmp_path):
    if missing := [name for name in needs if not importlib.util.find_spec(name)]:
        pytest.skip(f"needs {missing}")
    command = [sys.executable, __file__, part]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"the walk died at {lines[-1:]}:\n{done.stderr[-3000:]}"
    faults = [line for line in lines if line.startswith("FAULT")]
    assert not faults, "\n".join(faults)
    assert sum(line.startswith("call") for line in lines) >= least_arguments * len(BAD_VALUES)


@pytest.mark.parametrize("wrap", [table.same, lambda dataset: dataset.map(table.same)])
def test_endless_choices_of_an_exhausted_input_end_in_an_error(wrap):
    inputs = [wrap(hr.Dataset.range(2)), hr.Dataset.range(2)]
    choices = hr.Dataset.range(1).repeat()
    elements = iter(hr.Dataset.choose_from_datasets(inputs, choices, stop_on_empty_dataset=False))
    assert [next(elements), next(elements)] == [0, 1]
    with pytest.raises(ValueError, match=r"choice_dataset .* exhausted"):
        next(elements)
    assert list(elements) == []


def test_a_long_but_finite_run_of_fruitless_choices_is_passed_over():
    inputs = [hr.Dataset.range(1), hr.Dataset.range(5, 6)]
    choices = hr.Dataset.from_tensor_slices(np.append(np.zeros(11_000_000, np.int8), np.int8(1)))
    assert list(hr.Dataset.choose_from_datasets(inputs, choices, False)) == [0, 5]


if __name__ == "__main__":
    main(*sys.argv[1:])
