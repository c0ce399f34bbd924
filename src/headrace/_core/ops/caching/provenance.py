"""One digest of all that a plan's rows are made from.

It is the same in another process. When in doubt it differs, which costs time but never a wrong row.

It must outlast our own releases, so our code counts by its public names alone, and our objects by
their values in order. `tests/golden` pins it: list a new field that decides no row below.
"""

import contextlib
import copyreg
import dataclasses
import functools
import hashlib
import io
import logging
import marshal
import mmap
import os
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.elements import Array
from headrace._core.data.errors import warn
from headrace._core.data.stored_arrays import StoredArray, is_stored_array
from headrace._core.ops.caching import code, named_files
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.plan.options import Options
from headrace._core.plan.random import Seed
from headrace._core.run.context import Context
from headrace._core.storage.running import running
from headrace._core.storage.urls import StorageOptions

_SLAB_BYTES = 16 << 20
_ATOMS = {type(None), bool, int, float, complex, bytes, type(...)}
# The fields of nodes that decide no row, or that repeat another field.
_IDLE_FIELDS = {
    *("name", "identity", "facts", "source", "sources", "written"),
    *("calls", "executor", "agree", "log_warning", "parallel_reads", "leaves"),
    *("passes_in_epoch", "serves_one_epoch"),
}
# What our own objects note down while they run. It follows from their arguments and files.
_NOTES = (
    *("_found", "_warn", "_layouts", "_model", "_marks", "_rounded", "_latest", "_tables"),
    *("_keys", "_condition", "has_warned", "packed"),
)
_CLASS_NOTES = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__slotnames__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__orig_bases__"),
    *("__dataclass_fields__", "__dataclass_params__", "__parameters__", "_abc_impl"),
}
_IDLE_TYPES = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.local),
    *(logging.Logger, types.MemberDescriptorType, types.GetSetDescriptorType),
    *(Identity, StorageOptions),
)


def checked_version(version: Any) -> str | None:
    if isinstance(version, bool) or not isinstance(version, str | int | None):
        raise TypeError(f"version must be a string or an integer, got {checks.brief(version)}")
    return None if version is None else str(version)


def provenance(plan: Node, version: str | None, *, resuming: bool = False) -> str:
    """32 hex digits. A `version` stands for the functions, and for whatever cannot be examined.

    `resuming` leaves out the changes with which an iterator's state can go on.
    """
    plan.check_size()
    while resuming and (plan.operator in ("take", "ignore_errors") or not plan.in_fingerprint):
        plan = plan.inputs[0]
    digester = _Digester(version is not None, ("ignore_errors",) * resuming)
    with running(Context.start(plan.options, {})):
        try:
            found = digester.of((version, plan))
        except RecursionError:
            found = digester.doubt("deeply nested object") or os.urandom(16)
    if digester.doubts and not resuming:  # A save says so only if it has to start again.
        warn(
            f"stored rows are made anew in every run, which is slow, since there is no telling "
            f"whether the pipeline's {digester.doubts[0]} has changed; pass version= to cache "
            "or snapshot, and change it when the rows should change"
        )
    return found.hex()[:32]


def are_equal(first: Any, second: Any) -> bool:
    """Whether two functions or plans surely give the same results."""
    if first is second:
        return True
    with running(Context.start(Options(), {})), contextlib.suppress(RecursionError, OSError):
        return _Digester(False, ()).of(first) == _Digester(False, ()).of(second)
    return False


class _Digester:
    def __init__(self, has_version: bool, passed_over: tuple[str, ...]) -> None:
        self._has_version, self._passed_over = has_version, passed_over
        self._known: dict[tuple[int, ...], tuple[Any, bytes]] = {}  # Values keep their ids taken.
        self._reading: StorageOptions | None = None  # Set while strings name a reader's files.
        self._expanding = False  # Set while strings go to a reader that a function makes.
        self._depth = 0
        self.doubts: list[str] = []

    def doubt(self, what: str) -> bytes:
        if self._has_version:
            return b""
        self.doubts.append(what)
        return os.urandom(16)

    def of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return hashlib.sha256(marshal.dumps(value, 2)).digest()
        if isinstance(value, Node) and (
            value.operator in self._passed_over or not value.in_fingerprint
        ):
            return self.of(value.inputs[0])
        key = id(value), self._reading is None, self._expanding
        if key in self._known:
            return self._known[key][1]
        self._known[key] = value, b"cycle %d" % self._depth
        self._depth += 1
        digest = hashlib.sha256(_kind_of(value).encode())
        for part in self._parts(value):
            digest.update(self.of(part))
        self._depth -= 1
        self._known[key] = value, digest.digest()
        return digest.digest()

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if isinstance(value, Node):
            return self._of_node(value)
        if kind is str or (isinstance(value, str) and code.is_ours(kind.__module__)):
            return self._of_texts([value])
        if kind in (list, tuple):
            return self._of_items(value)
        if kind in (dict, types.MappingProxyType):
            return list(value), list(value.values())
        if kind in (set, frozenset):
            return [sorted(value if set(map(type, value)) == {str} else map(self.of, value))]
        if kind in (np.ndarray, np.memmap):
            return self._of_array(value)
        if kind in (pickle.PickleBuffer, memoryview, bytearray):
            return [hashlib.sha256(value).digest()]
        if isinstance(value, np.dtype | Fraction):  # Their pickles change with their libraries.
            return [repr(value).encode()]
        if isinstance(value, np.generic):
            return self._of_array(np.asarray(value))
        if isinstance(value, _IDLE_TYPES):
            return ()
        if isinstance(value, Seed):  # Any draw is as good as another, unless it is to be repeated.
            return value.varies, value.value if value.is_chosen or value.is_stored else None
        if kind is type(nest.leaf()):
            return [repr(value).encode()]
        if self._has_version and callable(value) and not _is_our_callable(value):
            return ()
        return self._of_code(value) or self._of_object(value)

    def _of_node(self, node: Node) -> Iterator[Any]:
        fields = [f.name for f in dataclasses.fields(node) if f.name not in _IDLE_FIELDS]
        yield node.operator, node.arguments().encode(errors="surrogatepass")
        outer = self._reading
        for name in fields:
            self._reading = StorageOptions() if name == "paths" else outer
            if (node.operator, name) not in (("interleave", "given"), ("cache", "path")):
                yield getattr(node, name)
        self._reading = outer
        if "format" in fields and node.inputs and not node.inputs[0].facts.runs_user_code:
            given = (getattr(below, "storage_options", None) for below in node.walk())
            self._reading = next(filter(None, given), StorageOptions())
        was_expanding = self._expanding
        if node.operator in ("flat_map", "interleave") and not node.inputs[0].facts.runs_user_code:
            self._expanding = code.reads_files(vars(node)["function"])
        yield from node.inputs
        self._reading, self._expanding = outer, was_expanding

    def _of_texts(self, texts: Any) -> Iterator[Any]:
        yield marshal.dumps(list(map(named_files.unsigned, texts)), 2)
        yield ascii(self._versions(texts)).encode()

    def _versions(self, texts: Any) -> list[Any]:
        inside = named_files.expanded(texts) if self._expanding else ()
        return [
            *named_files.versions(texts, self._reading),
            *map(named_files.local_version, inside),
        ]

    def _of_named_files(self, names: Iterable[bytes]) -> list[bytes]:
        found = self._versions(named_files.as_texts(names))
        return [ascii(found).encode()] if found else []

    def _of_items(self, items: Any) -> Iterable[Any]:
        kinds = set(map(type, items))
        if kinds <= _ATOMS:
            files = self._of_named_files(items) if kinds == {bytes} else ()
            return [marshal.dumps(items, 2), *files]
        if all(k is str or (issubclass(k, str) and code.is_ours(k.__module__)) for k in kinds):
            return self._of_texts(items)
        return tuple(items)

    def _of_array(self, array: Array) -> Iterator[Any]:
        yield repr((array.dtype, array.shape)).encode()
        whole: Any = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_mapped = isinstance(whole.base, mmap.mmap) and getattr(whole, "mode", "") == "r"
        if is_mapped and (version := named_files.local_version(str(whole.filename))):
            yield version, whole.offset + array.ctypes.data - whole.ctypes.data, array.strides
        elif array.dtype.hasobject or array.dtype.kind in "UT":
            yield array.ravel().tolist()
        else:
            digest, rows = hashlib.sha256(), np.atleast_1d(array)
            step = max(1, _SLAB_BYTES // max(1, rows[:1].nbytes))
            for start in range(0, len(rows), step):
                digest.update(rows[start : start + step].tobytes())
            yield digest.digest()
            if array.dtype.kind == "S":
                yield from self._of_named_files(array.flat)

    def _of_code(self, value: Any) -> Iterable[Any] | None:
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, types.CodeType):  # Without lines, so that code may move.
            counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            names = repr((value.co_names, value.co_varnames, value.co_freevars)).encode()
            return value.co_code, value.co_exceptiontable, value.co_consts, names, counts
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, types.ModuleType):
            if code.is_library(value.__name__):
                return code.release_of(value.__name__)
            return [{k: v for k, v in sorted(vars(value).items()) if not k.startswith("__")}]
        if isinstance(value, type):
            if code.is_ours(value.__module__):
                return [code.our_name(value).encode()]
            if code.is_library(value.__module__):
                return code.release_of(value.__module__), value.__qualname__
            members = {k: v for k, v in vars(value).items() if k not in _CLASS_NOTES}
            return value.__name__, value.__bases__, members
        return None

    def _of_function(self, function: types.FunctionType) -> Iterator[Any]:
        module = function.__globals__.get("__name__", "__main__")
        if code.is_ours(module) and code.is_ours(function.__module__):
            yield (name := code.our_name(function)).encode()
            if "<lambda>" in name:  # Its neighbours have the same name.
                yield function.__code__
            elif code.is_named(function, name):
                return
        elif code.is_library(module):
            yield code.release_of(module), function.__code__.co_qualname, function.__code__.co_code
        else:
            yield from (function.__code__, vars(function), list(code.outside_values(function)))
        yield function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                yield [cell.cell_contents]

    def _of_object(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if isinstance(value, os.PathLike):
            return os.fspath(value), named_files.local_version(os.fspath(value))
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, io.IOBase) and hasattr(value, "name"):
            is_input = not value.closed and value.readable()
            return [named_files.local_version(value.name) if is_input else None]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            # Its pickle holds an address.
            flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
            return str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()
        if kind is functools.partial and code.is_machinery(getattr(value.func, "__module__", None)):
            return value.func, value.args, _without_private_names(value.func, value.keywords)
        if isinstance(value, StoredArray):
            return [value.array]
        if is_stored_array(value):
            return _of_stored_array(value)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            parts: Any = reduce(value) if reduce else value.__reduce_ex__(5)
            if isinstance(parts, str):
                module = getattr(value, "__module__", None) or kind.__module__
                release = code.release_of(module) if code.is_library(module) else None
                return release, parts, getattr(value, "__wrapped__", None)
            make, arguments, state, items, pairs = (*parts, None, None, None)[:5]
            contents = list(items or ()), list(pairs or ())
        except Exception:  # Whatever an object raises to say that it cannot be copied.
            return [self.doubt(kind.__name__)]
        if not code.is_ours(kind.__module__):
            return kind, make, arguments, state, contents
        # With slots, the state is a pair.
        fields = [_fields(kind, each) for each in (state if type(state) is tuple else [state])]
        is_usual = make is vars(copyreg)["__newobj__"]
        return None if is_usual else make, arguments, fields, contents


def _kind_of(value: Any) -> str:
    kind = type(value)
    if isinstance(value, Node | np.dtype):
        return ""
    return code.our_name(kind) if code.is_ours(kind.__module__) else kind.__qualname__


def _fields(kind: type, state: Any) -> Any:
    if type(state) is not dict or not all(type(name) is str for name in state):
        return state
    fields = {name: value for name, value in state.items() if not _is_note(kind, name)}
    return _without_private_names(kind, fields) or None


def _without_private_names(owner: Any, fields: dict[str, Any]) -> list[tuple[Any, Any]]:
    is_public = not isinstance(owner, type | types.FunctionType) or code.our_name(owner)
    return [(k if is_public and k[:1] != "_" else None, v) for k, v in fields.items()]


def _is_note(kind: type, name: str) -> bool:
    is_core = kind.__module__.startswith("headrace._core")
    is_derived = isinstance(getattr(kind, name, None), functools.cached_property)
    return is_derived or (is_core and name.startswith(_NOTES))


def _is_our_callable(value: Any) -> bool:
    """It may hold an operator's arguments, which `version` does not stand for."""
    inner = value.func if isinstance(value, functools.partial) else value
    return code.is_ours(getattr(inner, "__module__", None))


def _of_stored_array(array: Any) -> Iterator[Any]:
    """By its files where they can be found, since it may be far larger than memory."""
    yield array.name, array.shape, str(array.dtype)
    file, root = getattr(array, "file", None), getattr(getattr(array, "store", None), "root", None)
    is_plain = file and file.mode == "r" and not (array.is_virtual or array.external)
    if is_plain and (version := named_files.local_version(array.file.filename)):
        yield version
    elif isinstance(root, os.PathLike):
        folders = os.walk(os.path.join(root, array.path))
        yield sorted(os.path.join(folder, name) for folder, _, names in folders for name in names)
    else:
        step = max(1, _SLAB_BYTES * sum(array.shape[:1]) // max(1, array.nbytes))
        starts = range(0, array.shape[0], step) if array.shape else ()
        slabs: list[Any] = [slice(start, start + step) for start in starts]
        for rows in slabs or [()]:
            yield _Digester(False, ()).of(np.asarray(array[rows]))
