"""Giving a function the variables that TensorFlow would have seen.

TensorFlow runs a function's Python once, when it is handed to `map`. So programs build pipelines in
loops, as in `for key in keys: ds = ds.map(lambda row: scale(row, key))`, and each `map` keeps its
own `key`. Here the Python runs for every row, when all of them would find the last one.
"""

import contextlib
import dis
import functools
import sys
import weakref
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

_OF_THE_MODULE = ("__builtins__", "__name__", "__package__", "__file__")


@functools.lru_cache(1024)
def _names(code: CodeType, opname: str) -> frozenset[str]:
    """What one kind of instruction names, also in the functions that `code` defines."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname == opname}
    inner = (_names(value, opname) for value in code.co_consts if type(value) is CodeType)
    return frozenset(own.union(*inner))


def _has_changing_globals(function: FunctionType) -> bool:
    """Those of a script or a notebook. An imported module has finished assigning its own."""
    name = function.__globals__.get("__name__")
    module = None if name == "__main__" else sys.modules.get(str(name))
    is_imported = getattr(module, "__dict__", None) is function.__globals__
    return not is_imported or function.__code__.co_qualname == "<lambda>"


class _Copier:
    def __init__(self, live: set[int]) -> None:
        self.live = live  # The ids of the cells and modules to which the functions assign.
        self._copies: dict[FunctionType, FunctionType] = {}

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is functools.partial:
            keywords = {name: self.copy(part) for name, part in value.keywords.items()}
            return kind(*map(self.copy, (value.func, *value.args)), **keywords)
        if kind is MethodType:
            function = self.copy(value.__func__)
            return value if function is value.__func__ else MethodType(function, value.__self__)
        if kind is not FunctionType:
            return value
        is_ours = str(value.__module__).startswith("headrace.")
        if is_ours or not ("<" in value.__code__.co_qualname or _has_changing_globals(value)):
            return value
        return self._copies.get(value) or self._copy_of(value)

    def _copy_of(self, function: FunctionType) -> FunctionType:
        code, module = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self.live.update(id(cells[name]) for name in _names(code, "STORE_DEREF") & cells.keys())
        read = _names(code, "LOAD_GLOBAL") | _names(code, "LOAD_NAME")
        if _names(code, "STORE_GLOBAL") or not read.isdisjoint(("globals", "eval", "exec")):
            self.live.add(id(module))
        values = {}
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):  # It has no value yet.
                if id(cell) not in self.live:
                    values[name], cells[name] = cell.cell_contents, CellType()
        names = module
        if id(module) not in self.live and _has_changing_globals(function):
            names = {name: module[name] for name in (*_OF_THE_MODULE, *read) if name in module}
        closure = tuple(cells.values())
        copy = FunctionType(code, names, function.__name__, function.__defaults__, closure)
        copy.__kwdefaults__, self._copies[function] = function.__kwdefaults__, copy
        vars(copy).update(vars(function))
        if names is not module:
            names.update({name: self.copy(names[name]) for name in read & names.keys()})
        for name, value in values.items():
            cells[name].cell_contents = self.copy(value)
        _originals[copy] = weakref.ref(function)
        return copy


_originals: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def pinned(function: Any) -> Any:
    """The function, with its and its helpers' outer variables bound as they are now.

    The objects that they name are shared, not copied.
    """
    copy = (first := _Copier(set())).copy(function)
    return _Copier(first.live).copy(function) if first.live else copy


def unpinned(function: Any) -> Any:
    """For `py_function`, whose Python TensorFlow does run for every row."""
    original = _originals.get(function) if type(function) is FunctionType else None
    return (original and original()) or function
