"""from_generator. A restored iterator replays the generator from its start."""

from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any

from headrace._core.data import _native
from headrace._core.data.block import Block
from headrace._core.data.checks import brief
from headrace._core.data.elements import convert_other
from headrace._core.data.errors import NOT_ROWS, ending, located
from headrace._core.data.spec import spec_of
from headrace._core.ops.mapping.seeding import RowKeys
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, frozen
from headrace._core.plan.random import building
from headrace._core.run import global_generators
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.opening import first_good, peek
from headrace._core.run.threads import Stopped
from headrace._core.sources.signature import Caster


def _spent() -> ValueError:
    return ValueError(
        "generator returned an iterator that an earlier pass has already used; it must make a "
        "new one on each call: pass the generator function itself, or add cache() to read it once"
    )


class _History:
    """What earlier passes saw."""

    spec: Any = None
    iterator: Iterator[Any] | None = None
    has_yielded = False
    caster: Caster | None = None


@frozen
class Generator(Node):
    factory: Callable[..., Any]
    args: tuple[Any, ...] = ()
    declared_spec: Any = None

    operator = "from_generator"
    may_be_used_up = True

    def declare(self, facts: Facts) -> Facts:
        return facts.calling_user_code(keeps_spec=self.declared_spec is not None)

    def settings(self) -> str:
        return str(getattr(self.factory, "__name__", type(self.factory).__name__))

    def spec(self) -> Any:
        if self.declared_spec is not None:
            return self.declared_spec
        history = self.kept(_History)
        if history.spec is None:
            history.spec = spec_of(first_good(peek(self), self.operator))
        return history.spec

    def stream(self, context: Context) -> Cursor:
        return GeneratorCursor(context, self)


class GeneratorCursor(Cursor):
    def __init__(self, context: Context, node: Generator) -> None:
        super().__init__(context)
        self._node, self._history = node, node.kept(_History)
        if node.declared_spec is not None:
            self._history.caster = self._history.caster or Caster(node.declared_spec)
        self._values: Iterator[Any] | None = None
        self._finished = False
        self._keys, self._kind = RowKeys.of(node, context), global_generators.kind_of(node.factory)

    def _start(self) -> Any:
        return self._keys.call(-1, self._node.factory, *self._node.args)

    def _iterator(self) -> Iterator[Any]:
        values = self._start()
        try:
            iterator: Iterator[Any] = self._keys.call(-2, iter, values)
        except TypeError:
            raise TypeError(f"generator must return an iterable, got {brief(values)}") from None
        return iterator

    def _refuse_if_spent(self, iterator: Iterator[Any]) -> None:
        # Other iterators, such as files, may have been rewound.
        if type(iterator).__module__ in ("builtins", "itertools"):
            if iterator is self._history.iterator:
                raise _spent()
            self._history.iterator = iterator

    def _produce(self, wanted: int) -> Block | None:
        if self._values is None and not self._finished:
            try:
                self._values = self._iterator()
            except NOT_ROWS:
                raise
            except Exception as error:
                self._finished = True
                return Block.of_error(ending(located(error, self._node.title, 0)))
            self._refuse_if_spent(self._values)
        elements: list[Any] = []
        errors: dict[int, Exception] = {}
        count = min(wanted, self.context.block_rows)
        if not self._finished:
            positions = range(self.position, self.position + count)
            outer, building.call = building.call, (self._keys.datasets, positions, elements, {})
            try:
                self._read(elements, count)
            except NOT_ROWS:
                raise
            except Exception as error:  # It ends the block.
                row = len(elements)
                errors[row] = located(error, self._node.title, self.position + row)
                if self._finished:
                    ending(errors[row])
                elements.append(None)
            finally:
                building.call = outer
        if elements:
            self._history.has_yielded = True
            return Block.of(elements, errors)
        if self._history.has_yielded and not self.position:
            raise _spent()
        return None

    def _read(self, elements: list[Any], count: int) -> None:
        """Extend `elements` to `count`, or until they fill a block.

        Each value is copied before the generator can refill it.
        """
        assert self._values is not None
        cast, convert, stop = self._history.caster, convert_other, self.context.stop
        # A value that does not fit spoils only itself, but an iterator that raises is finished.
        keep, duplicate, room = _native.keep, _native.duplicate, self.context.block_bytes
        advance = self._keys.drawing(next, self._kind, lambda _: self.position + len(elements))
        for _ in range(count):
            if stop.requested:
                raise Stopped
            self._finished = True
            try:
                value = advance(self._values)
            except StopIteration:
                return
            self._finished = False
            room -= keep(cast(value) if cast else duplicate(value, convert), elements)
            if room <= 0:
                return

    def close(self) -> None:
        values, self._values, self._finished = self._values, None, True
        if isinstance(values, GeneratorType) and not values.gi_running:
            values.close()
