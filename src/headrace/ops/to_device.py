"""prefetch_to_device."""

from collections.abc import Callable
from typing import Any

from headrace.data.block import Block
from headrace.data.errors import located
from headrace.devices.target import Target
from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, OneToOne
from headrace.engine.plan import Node
from headrace.ops.prefetch import Prefetch


def prefetch_to_device(source: Node, target: Target, buffer_size: int) -> Node:
    sent = Convert(source, "send_to_device", target.send, str(target))
    return Convert(Prefetch(sent, buffer_size), "prefetch_to_device", target.receive, str(target))


class Convert(Node):
    """Changes how elements are held, not what they are, so a state fits with and without it."""

    in_fingerprint = False

    def __init__(
        self, source: Node, operator: str, convert: Callable[[Any], Any], setting: str = ""
    ) -> None:
        super().__init__(source)
        self.operator, self.convert, self._setting = operator, convert, setting
        # Device memory is scarce, so nothing may work further ahead than it is asked to.
        self._calls_user_function(keeps_spec=True)

    def settings(self) -> str:
        return self._setting

    def stream(self, context: Context) -> Cursor:
        source = self.source.open(context)
        return source if context.peeking else _ConvertCursor(context, source, self)


class _ConvertCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor, node: Convert) -> None:
        super().__init__(context, source)
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(1)
        if block is None or block.errors:
            return block
        try:
            return Block.of([self._node.convert(block.elements()[0])])
        except ValueError as error:
            return Block.of_error(located(error, self._node.title, self.position))
