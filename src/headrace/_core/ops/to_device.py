"""prefetch_to_device."""

from collections.abc import Callable
from typing import Any

from headrace._core.data.block import Block
from headrace._core.data.errors import located
from headrace._core.devices.target import Target
from headrace._core.ops.prefetch import Prefetch
from headrace._core.plan.facts import Facts
from headrace._core.plan.node import Node, Operator, frozen
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor, OneToOne
from headrace._core.run.opening import open_cursor


@frozen
class Convert(Operator):
    """Changes how elements are held, not what they are, so a state fits with and without it."""

    kind: str
    convert: Callable[[Any], Any]
    setting: str = ""

    in_fingerprint = False
    is_row_wise = True

    @property
    def operator(self) -> str:
        return self.kind

    def declare(self, facts: Facts) -> Facts:
        # Device memory is scarce, so nothing may work further ahead than it is asked to.
        return facts.calling_user_code(keeps_spec=True)

    def settings(self) -> str:
        return self.setting

    def stream(self, context: Context) -> Cursor:
        source = open_cursor(self.source, context)
        return source if context.peeking else _ConvertCursor(context, source, self)


@frozen
class _Receive(Convert):
    """It opens on the consumer's thread, whose settings tell what "cuda" stands for."""

    target: Target | None = None

    def stream(self, context: Context) -> Cursor:
        if context.peeking or self.target is None:
            return super().stream(context)
        target = self.target.bound()
        node = self.over([_sending(self.source, target)], convert=target.receive, target=None)
        return node.stream(context)


def _sending(node: Node, target: Target) -> Node:
    if isinstance(node, Convert):
        return node.over(convert=target.send)
    return node.over([_sending(node.inputs[0], target)])


def prefetch_to_device(source: Node, target: Target, buffer_size: int) -> Node:
    sent = Convert(source, "send_to_device", target.send, str(target))
    ahead = Prefetch(sent, buffer_size)
    return _Receive(ahead, "prefetch_to_device", target.receive, str(target), target)


class _ConvertCursor(OneToOne):
    def __init__(self, context: Context, source: Cursor, node: Convert) -> None:
        super().__init__(context, source)
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(1)
        if block is None or block.errors:
            return block
        try:
            return Block.of([self._node.convert(block.elements()[0])], origins=block.origins)
        except ValueError as error:
            return Block.of_error(located(error, self._node.title, self.position), block.origins)
