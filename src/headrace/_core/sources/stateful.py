"""from_stateful: an iterator that saves and restores its own place."""

import json
from typing import Any

from headrace._core.data.checks import brief
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.sources.generator import Generator, GeneratorCursor


def _check_keys(value: Any) -> None:
    """JSON would turn other keys into strings, which the iterator would not find again."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"keys must be strings, but one is {brief(key)}; use str(key)")
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        if isinstance(item, dict | list | tuple):
            _check_keys(item)


class Stateful(Generator):
    operator = "from_stateful"

    def stream(self, context: Context) -> Cursor:
        return _StatefulCursor(context, self)


class _StatefulCursor(GeneratorCursor):
    """The bookmark is the iterator's own state, as JSON."""

    bookmark_tag = "stateful"
    _owner: Any = None

    def _open(self) -> Any:
        owner = super()._start()
        if not (hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict")):
            raise TypeError(
                f"factory must return an iterator with state_dict and load_state_dict, got "
                f"{brief(owner)}; without those, use from_generator"
            )
        return owner

    def _start(self) -> Any:
        if self._owner is None:
            self._owner = self._open()
        return self._owner

    def _bookmark(self) -> Any:
        if self._finished:  # Its state may be anything once it has raised or ended.
            return None
        state = self._owner.state_dict()
        try:
            text = json.dumps(state)
            _check_keys(state)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"the state_dict() of factory's iterator must hold JSON values ({error}), got "
                f"{brief(state)}"
            ) from None
        return text

    def _resume(self, bookmark: Any) -> None:
        self._start().load_state_dict(json.loads(bookmark))
