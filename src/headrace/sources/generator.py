"""from_generator. A restored iterator replays the generator from its start."""

from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from headrace import _native
from headrace.data.block import Block
from headrace.data.checks import brief
from headrace.data.elements import convert_other
from headrace.data.errors import MemoryBudgetError, ending, located
from headrace.data.spec import spec_of
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor
from headrace.engine.plan import Node, first_good
from headrace.engine.threads import Stopped
from headrace.sources.signature import Caster


def _spent() -> ValueError:
    return ValueError(
        "generator returned an iterator that an earlier pass has already used; it must make a "
        "new one on each call: pass the generator function itself, or add cache() to read it once"
    )


class Generator(Node):
    operator = "from_generator"
    keeps_its_thread = True

    def __init__(self, factory: Callable[..., Any], args: tuple[Any, ...], spec: Any) -> None:
        super().__init__()
        self._factory, self._args, self._spec = factory, args, spec
        self.caster = None if spec is None else Caster(spec)
        self.indexed = False
        self._calls_user_function(keeps_spec=spec is not None)
        self._previous: Iterator[Any] | None = None
        self.has_yielded = False

    def settings(self) -> str:
        return str(getattr(self._factory, "__name__", type(self._factory).__name__))

    def spec(self) -> Any:
        if self._spec is None:
            self._spec = spec_of(first_good(self.peek(), self.operator))
        return self._spec

    def start(self) -> Iterator[Any]:
        values = self._factory(*self._args)
        try:
            iterator: Iterator[Any] = iter(values)
        except TypeError:
            raise TypeError(f"generator must return an iterable, got {brief(values)}") from None
        return iterator

    def refuse_if_spent(self, iterator: Iterator[Any]) -> None:
        # Other iterators, such as files, may have been rewound.
        if type(iterator).__module__ in ("builtins", "itertools"):
            if iterator is self._previous:
                raise _spent()
            self._previous = iterator

    def stream(self, context: Context) -> Cursor:
        return _GeneratorCursor(context, self)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_previous": None}


class _GeneratorCursor(Cursor):
    def __init__(self, context: Context, node: Generator) -> None:
        super().__init__(context)
        self._node = node
        self._values: Iterator[Any] | None = None
        self._finished = False

    def _produce(self, wanted: int) -> Block | None:
        if self._values is None and not self._finished:
            try:
                self._values = self._node.start()
            except Exception as error:
                self._finished = True
                return Block.of_error(ending(located(error, self._node.title, 0)))
            self._node.refuse_if_spent(self._values)
        elements: list[Any] = []
        errors: dict[int, Exception] = {}
        while len(elements) < min(wanted, self.context.block_rows) and not self._finished:
            try:
                self._read(elements, min(wanted, self.context.block_rows))
            except MemoryBudgetError:
                raise
            except Exception as error:
                row = len(elements)
                errors[row] = located(error, self._node.title, self.position + row)
                if self._finished:
                    ending(errors[row])
                elements.append(None)
        if elements:
            self._node.has_yielded = True
            return Block.of(elements, errors)
        if self._node.has_yielded and not self.position:
            raise _spent()
        return None

    def _read(self, elements: list[Any], count: int) -> None:
        """Extend `elements` to `count`. Each value is copied before the generator can refill it."""
        assert self._values is not None
        cast, stop = self._node.caster, self.context.stop
        # A value that does not fit spoils only itself, but an iterator that raises is finished.
        while len(elements) < count:
            if stop.requested:
                raise Stopped
            self._finished = True
            try:
                value = next(self._values)
            except StopIteration:
                return
            self._finished = False
            elements.append(cast(value) if cast else _native.duplicate(value, convert_other))

    def close(self) -> None:
        values, self._values, self._finished = self._values, None, True
        if isinstance(values, GeneratorType) and not values.gi_running:
            values.close()
