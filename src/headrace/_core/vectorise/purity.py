"""Proving a function pure, by rebuilding it over read-only stand-ins for all that it names."""

import functools
import operator
from collections import namedtuple
from collections.abc import Callable, Iterable
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, cast

import numpy as np

from headrace._core.data.elements import Array
from headrace._core.vectorise import bytecode
from headrace._core.vectorise.indexing import (
    DictTable,
    LargeTable,
    ListTable,
    SetTable,
    TupleTable,
)
from headrace._core.vectorise.rules import ATTRIBUTES, CONSTANT_TYPES, LISTED
from headrace._core.vectorise.stand_ins import (
    IMMUTABLE,
    Constant,
    Opaque,
    StandIn,
    Unsupported,
    is_numeric,
)

REBUILT = "__rebuilt__"  # Marks the globals of a rebuilt function.
_MOST_OBJECTS = 256
_MOST_COPIED_ITEMS = 256
_MOST_COMPARED_BYTES = 64 << 10
_MISSING: Any = object()
_TABLES: dict[type, Any] = {tuple: TupleTable, list: ListTable, set: SetTable, frozenset: SetTable}
_CHANGES = {"append", "extend", "insert", "pop", "update", "setdefault"}
_FIELDS = (MemberDescriptorType, type(vars(namedtuple("Row", "field"))["field"]))
_PLAIN_LOOKUPS: list[Any] = [kind.__getattribute__ for kind in (object, tuple, SimpleNamespace)]


class _Namespace(Opaque):
    """A module, class or object, with only the attributes that the bytecode names."""

    __bool__ = __eq__ = Opaque._refuse

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return vars(self)["__call__"](*arguments, **keywords)


class _Unknown(Exception):
    """An object that is not known to be harmless."""


class Proof:
    """`function`, which can reach nothing but stand-ins, and what that took for granted.

    Raises Unsupported if the function may have an effect or depend on one.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._lookups: list[tuple[Callable[[Any, Any], Any], Any, Any, Any]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._arrays: list[tuple[Array, Array]] = []
        self._made: dict[int, tuple[Any, Any]] = {}
        self._namespaces: dict[int, _Namespace] = {}
        self._reads_large_table = False
        try:
            self.function: Callable[..., Any] = self._stand_in(function)
        except _Unknown:
            raise Unsupported("it is neither Python code nor a listed function") from None

    def holds(self) -> bool:
        """Whether every name still refers to what it did."""
        try:
            for look_up, one, other, found in self._lookups:
                if look_up(one, other) is not found:
                    return False
        except (AttributeError, ValueError):  # A variable or a slot has been deleted.
            return False
        for container, items in self._containers:
            now = _items(container)
            if len(now) != len(items) or any(map(operator.is_not, now, items)):
                return False
        for array, view in self._arrays:
            if array.shape != view.shape or array.dtype != view.dtype:
                return False
        return True

    @functools.cached_property
    def has_small_contents(self) -> bool:
        size = sum(array.nbytes for array, _ in self._arrays)
        return size <= _MOST_COMPARED_BYTES and not self._reads_large_table

    def contents(self) -> list[bytes]:
        """What may change while the proof holds, if `has_small_contents`."""
        return [array.tobytes() for array, _ in self._arrays] if self._arrays else []

    def _watch(self, look_up: Callable[[Any, Any], Any], one: Any, other: Any) -> Any:
        found = look_up(one, other)
        self._lookups.append((look_up, one, other, found))
        return found

    def _entry(self, mappings: Iterable[Any], name: str) -> Any:
        for mapping in mappings:
            if (found := self._watch(mapping.get, name, _MISSING)) is not _MISSING:
                return found
        return _MISSING

    def _stand_in(self, value: Any) -> Any:
        if type(value) in IMMUTABLE or issubclass(type(value), np.dtype):
            return value
        if id(value) in LISTED:
            return LISTED[id(value)]
        if id(value) not in self._made:
            if len(self._made) > _MOST_OBJECTS:
                raise _Unknown
            self._made[id(value)] = value, _MISSING
            self._made[id(value)] = value, self._make(value)
        if (made := self._made[id(value)][1]) is _MISSING:  # It refers to itself.
            raise _Unknown
        return made

    def _make(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and value.size and is_numeric(value):
            view = value.view()
            view.flags.writeable = False
            self._arrays.append((value, view))
            return StandIn(view)
        if kind is dict or kind in _TABLES:
            return self._table(value)
        if kind in CONSTANT_TYPES:
            return Constant(value)
        if kind is slice and {type(value.start), type(value.stop), type(value.step)} <= IMMUTABLE:
            return value
        if kind is FunctionType:
            return self._rebuilt(value)
        if kind is MethodType and type(value.__func__) is FunctionType:
            return self._rebuilt(value.__func__, value.__self__)
        if kind is functools.partial:
            arguments, keywords = map(self._stand_in, value.args), self._stand_in(value.keywords)
            return functools.partial(self._stand_in(value.func), *arguments, **keywords)
        method = self._entry(map(vars, kind.__mro__), "__call__")
        if type(method) is not FunctionType:
            raise _Unknown
        namespace = self._namespace(value)
        vars(namespace)["__call__"] = self._rebuilt(method, value)
        return namespace

    def _table(self, container: Any) -> Any:
        if len(container) > _MOST_COPIED_ITEMS:
            self._reads_large_table = True
            return LargeTable(container)
        if type(container) not in (tuple, frozenset):
            self._containers.append((container, _items(container)))
        if type(container) is dict:
            return DictTable({self._stand_in(k): self._stand_in(v) for k, v in container.items()})
        return _TABLES[type(container)](map(self._stand_in, container))

    def _namespace(self, value: Any) -> _Namespace:
        return self._namespaces.setdefault(id(value), _Namespace())

    def _rebuilt(self, function: FunctionType, owner: Any = _MISSING) -> Any:
        code = self._watch(getattr, function, "__code__")
        uses = bytecode.uses(code, owner is not _MISSING)
        if isinstance(uses, str):
            raise Unsupported(uses)
        names: dict[str, Any] = {"__builtins__": {}, REBUILT: True}
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        new_cells = {name: CellType() for name in cells}
        scopes, done = [function.__globals__, cast(Any, function).__builtins__], set()
        for use in uses:
            if (path := (use.scope, use.name, *use.attributes)) in done:
                continue
            done.add(path)
            value = None
            try:
                if use.scope == "global":
                    value = self._entry(scopes, use.name)
                    names[use.name] = self._follow(value, use.attributes)
                elif use.scope == "closure":
                    value = self._watch(getattr, cells[use.name], "cell_contents")
                    new_cells[use.name].cell_contents = self._follow(value, use.attributes)
                elif use.scope == "self":
                    if use.attributes:
                        self._follow(owner, use.attributes)
                elif not ATTRIBUTES.issuperset(use.attributes):
                    raise _Unknown
            except (_Unknown, Unsupported, ValueError) as error:
                text = ".".join([use.name, *use.attributes])
                if isinstance(error, Unsupported) and self._is_users(value, function):
                    raise
                raise Unsupported(f"{bytecode.place(code, use.line)} uses {text}") from None
        defaults = self._stand_in(self._watch(getattr, function, "__defaults__"))
        named = self._stand_in(self._watch(getattr, function, "__kwdefaults__"))
        closure = tuple(new_cells.values())
        rebuilt = FunctionType(
            _with_tables(code), names, None, defaults and tuple(defaults), closure
        )
        rebuilt.__kwdefaults__ = named and dict(named)
        return rebuilt if owner is _MISSING else MethodType(rebuilt, self._namespace(owner))

    @staticmethod
    def _is_users(value: Any, caller: FunctionType) -> bool:
        """Whether a line inside `value` is worth naming: one inside a library is not."""
        return type(value) is FunctionType and value.__globals__ is caller.__globals__

    def _follow(self, value: Any, attributes: list[str]) -> Any:
        """The stand-in for `value`, with those that `attributes` lead to inside it."""
        kind = type(value)
        is_data = kind in IMMUTABLE or kind in _TABLES or kind in (dict, np.ndarray)
        if is_data or not attributes:
            if not ATTRIBUTES.issuperset(attributes) or _CHANGES.intersection(attributes):
                raise _Unknown
            return self._stand_in(value)
        if id(value) in LISTED or kind is FunctionType or attributes[0] in vars(Opaque):
            raise _Unknown
        namespace, name = self._namespace(value), attributes[0]
        vars(namespace)[name] = self._follow(self._attribute(value, name), attributes[1:])
        return namespace

    def _attribute(self, owner: Any, name: str) -> Any:
        """What `getattr` would return, if that runs no code."""
        kind = type(owner)
        if kind is ModuleType:
            return self._entry([vars(owner)], name)
        if name.startswith("__") or not (kind is type or kind.__getattribute__ in _PLAIN_LOOKUPS):
            raise _Unknown
        home = owner if kind is type else self._watch(getattr, owner, "__class__")
        inherited = self._entry(map(vars, home.__mro__), name)
        if kind is not type and type(inherited) in _FIELDS:
            return self._watch(getattr, owner, name) if hasattr(owner, name) else _MISSING
        is_function = type(inherited) in (FunctionType, staticmethod)
        if hasattr(type(inherited), "__get__") and not is_function:
            raise _Unknown
        if kind is not type and kind.__dictoffset__:
            own = self._entry([self._watch(getattr, owner, "__dict__")], name)
            if own is not _MISSING:
                return own
        if is_function:
            return inherited.__get__(None if kind is type else owner, home)
        return inherited


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _with_tables(code: CodeType) -> CodeType:
    """`code` in which `x in (3, 5)` asks all rows at once, instead of one constant at a time."""
    searched = _searched_constants(code)
    if not searched:
        return code
    constants = enumerate(code.co_consts)
    tables = [_TABLES[type(value)](value) if at in searched else value for at, value in constants]
    return code.replace(co_consts=tuple(tables))


@functools.lru_cache(maxsize=1024)
def _searched_constants(code: CodeType) -> set[int | None]:
    return {
        before.arg
        for step, before in bytecode.steps(code)
        if step.opname == "CONTAINS_OP" and before and before.opname == "LOAD_CONST"
        if type(before.argval) in _TABLES
    }
