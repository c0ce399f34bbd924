"""The public names with their parameters, in a form that can be stored and compared."""

import inspect
import json
import re
from pathlib import Path

import typer

import headrace as hr
from headrace.cli import app
from tools import api_reference

STORED = Path(__file__).with_name("signatures.json")


def parameters(function):
    """The name, kind and default of each parameter."""
    return [
        [
            p.name,
            p.kind.name,
            None if p.default is p.empty else re.sub(r" at \w+", "", repr(p.default)),
        ]
        for p in inspect.signature(function).parameters.values()
    ]


def described(name, value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        yield name, value if type(value) is int else None
        return
    yield name, parameters(value)
    for member_name, member in api_reference.members(value) if inspect.isclass(value) else ():
        yield from described(f"{name}.{member_name}", member)


def commands(name, command):
    for parameter in command.params:
        for flag in parameter.opts:
            yield f"{name} {flag}", repr(parameter.default)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def current():
    found = dict(commands("headrace", typer.main.get_command(app)))
    for prefix, module in [
        ("hr", hr),
        *((f"hr.{n}", getattr(hr, n)) for n in sorted(hr._LAZY_MODULES)),
    ]:
        for name in vars(module).get("__all__", ()):  # The names in `tensorflow` are not ours.
            found.update(described(f"{prefix}.{name}", getattr(module, name)))
    return found


def stored():
    return json.loads(STORED.read_text())


def store_new_names():
    lines = (
        f"{json.dumps(name)}: {json.dumps(value)}" for name, value in (current() | stored()).items()
    )
    STORED.write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")
