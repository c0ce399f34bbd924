"""Write docs/api.md from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import headrace as hr

PAGE = Path(__file__).parent.parent / "docs" / "api.md"


def signature(function: Any) -> str:
    """Without annotations, whose text differs between versions of Python and NumPy."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = re.sub(r"<class '(?:numpy\.)(\w+)'>", r"np.\1", str(inspect.Signature(parameters)))
    text = re.sub(r"<function (\w+) at \w+>", r"\1", text)
    return re.sub(r"<object object at \w+>", "...", text)


def description(value: Any) -> str:
    """A docstring as Markdown: each section of names becomes a list."""
    text = inspect.cleandoc(value.__doc__ or "")
    text = re.sub(r"^Args:\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"^(Raises|Returns):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    text = re.sub(r"^    (\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^        (?=\S)", "  ", text, flags=re.MULTILINE)


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """A class's documented methods and properties, with those from its private bases."""
    seen = set()
    for owner in kind.__mro__:
        is_ours = owner.__module__.startswith("headrace")
        if not is_ours or (owner is not kind and owner.__name__ in hr.__all__):
            continue
        for name, member in vars(owner).items():
            member = member if isinstance(member, property) else getattr(kind, name, None)
            is_routine = isinstance(member, property) or inspect.isroutine(member)
            if is_routine and member.__doc__ and not name.startswith("_") and name not in seen:
                seen.add(name)
                yield name, member


def entry(level: int, name: str, value: Any) -> Iterator[str]:
    yield f"{'#' * level} {name}"
    made_by_others = value in (hr.Dataset, hr.Iterator, hr.Profile) or name.endswith("TorchDataset")
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if callable(value) and not (made_by_others or is_error):
        yield f"`{name.rpartition('.')[2]}{signature(value)}`"
    yield description(value)
    if inspect.isclass(value):
        for member_name, member in members(value):
            yield from entry(level + 1, f"{name.rpartition('.')[2]}.{member_name}", member)


def section(prefix: str, module: ModuleType) -> Iterator[str]:
    yield f"## {prefix}"
    yield description(module)
    values = {name: getattr(module, name) for name in vars(module).get("__all__", ())}
    constants = [f"`{name}` = {value}" for name, value in values.items() if type(value) is int]
    yield "Constants: " + ", ".join(constants) + "." if constants else ""
    for name in sorted(
        values, key=lambda name: (name not in ("Dataset", "Iterator"), name.lower())
    ):
        if callable(values[name]):
            yield from entry(3, f"{prefix}.{name}", values[name])


def render() -> str:
    parts = ["# API reference", "`make docs` writes this page from the docstrings."]
    parts += section("hr", hr)
    for name in sorted(hr._LAZY_MODULES):
        parts += section(f"hr.{name}", getattr(hr, name))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
