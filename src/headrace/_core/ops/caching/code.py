"""What a function reads from outside itself, and whose code it is."""

import contextlib
import dis
import functools
import importlib.util
import operator
import os
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD = os.path.dirname(os.__file__) + os.sep
_READER = re.compile(
    r"(ArrayRecord|Csv|FixedLengthRecord|JsonLines|Parquet|TextLine|TFRecord|Token|Web)Dataset"
    r"|list_files|make_csv_dataset"
)
_MACHINERY = tuple(
    f"headrace.{name}."
    for name in (
        *("_core", "dataset", "folders", "image.fitting"),
        *("tfds.decoding", "tfds.fields", "tfds.shards"),
        *("tensorflow.data.functions", "tensorflow.data.nodes", "tensorflow.pinning"),
    )
)


def is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "headrace"


def is_machinery(module: str | None) -> bool:
    """Whether its functions and classes only serve operators, whose `arguments` tell them apart."""
    return f"{module}.".startswith(_MACHINERY)


def our_name(value: type | FunctionType) -> str:
    """The shortest name that imports one of our functions or classes, so that it may move.

    It is empty for machinery that has no public name.
    """
    parts, head = value.__module__.split("."), value.__qualname__.partition(".")[0]
    found = getattr(sys.modules.get(value.__module__), "__dict__", {}).get(head)
    for count in range(1, 2 if is_machinery(value.__module__) else len(parts) + 1):
        package = ".".join(parts[:count])
        if getattr(sys.modules.get(package), value.__name__, None) is value:
            return f"{package}.{value.__name__}"
        if found is not None and getattr(sys.modules.get(package), head, None) is found:
            return f"{package}.{value.__qualname__}"
    return "" if is_machinery(value.__module__) else f"{value.__module__}.{value.__qualname__}"


def is_named(function: FunctionType, name: str) -> bool:
    """Whether `our_name` leads to this very function, and not to one that it wraps or came from."""
    with contextlib.suppress(AttributeError):
        return operator.attrgetter(name.partition(".")[2])(sys.modules["headrace"]) is function
    return False


def _is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or not _INSTALLED.isdisjoint(path.split(os.sep))


def is_library(name: str | None) -> bool:
    """Whether a module is installed, and so is known by its version instead of its code."""
    if name == "__main__" or name is None:
        return False
    top = name.partition(".")[0]
    module = sys.modules.get(name) or sys.modules.get(top)
    fields = getattr(module, "__dict__", {})
    path = fields.get("__file__") or next(iter(fields.get("__path__", ())), None)
    return is_ours(top) or (_is_installed(path) if path else top in sys.stdlib_module_names)


@functools.cache
def release_of(name: str) -> tuple[str, str, bytes]:
    """A library module's name, version and source: one's own package may keep its version."""
    top, source = name.partition(".")[0], b""
    if is_ours(top) or top in sys.stdlib_module_names:
        return name, "", source
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
    if path.endswith(".py"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            source = file.read()
    return name, str(getattr(sys.modules.get(top), "__version__", "")), source


def reads_files(function: Any) -> bool:
    """Whether it is one of our readers, or its own code names one."""
    while inner := _wrapped(function):
        function = inner
    code = getattr(function, "__code__", None)
    names = [name for each in _codes(code) for name in each.co_names] if code else []
    return any(map(_READER.fullmatch, [*names, str(getattr(function, "__name__", ""))]))


def _wrapped(function: Any) -> Any:
    if isinstance(function, functools.partial):
        is_ours_alone = is_machinery(getattr(function.func, "__module__", None))
        return function.args[-1] if is_ours_alone and function.args else function.func
    return getattr(function, "function", None) if is_machinery(type(function).__module__) else None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def outside_values(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals, the user's modules, and the environment and arguments that its code names."""
    space = function.__globals__
    for code in _codes(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            name = step.argval
            if step.opname == "IMPORT_NAME":
                yield name, _imported(name, space, steps[at - 1].argval, steps[at - 2].argval)
            elif step.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
                continue
            elif name in space:
                yield name, _attribute(space[name], steps, at + 1)
            elif name in ("globals", "eval", "exec"):
                yield name, {key: value for key, value in space.items() if key[:1] != "_"}
        if not {"environ", "getenv"}.isdisjoint(code.co_names):
            names = [name for name in code.co_consts if isinstance(name, str)]
            names += [space[name] for name in code.co_names if isinstance(space.get(name), str)]
            yield "environ", [os.environ.get(name) for name in names]
        if "argv" in code.co_names:
            yield "argv", sys.argv[1:]


def _attribute(value: Any, steps: list[dis.Instruction], at: int) -> Any:
    """For `helpers.scale`, only that much of the module."""
    while isinstance(value, ModuleType) and not is_library(value.__name__):
        step = steps[at]
        if step.opname not in ("LOAD_ATTR", "LOAD_METHOD") or step.argval not in vars(value):
            break
        value, at = vars(value)[step.argval], at + 1
    return value


def _imported(name: str, space: dict[str, Any], names: Any, level: int) -> Any:
    """The user's module is imported now, as the function would. A library is left alone."""
    try:
        if not level and (top := name.partition(".")[0]) not in sys.modules:
            spec = importlib.util.find_spec(top)
            if spec is None or top in sys.stdlib_module_names or _is_installed(spec.origin or ""):
                return None
        elif not level and is_library(top):
            return None
        module = __import__(name, space, None, names, level)
    except ImportError:
        return None
    return [getattr(module, each, None) for each in names] if names else module
