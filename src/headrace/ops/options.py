"""with_options."""

from headrace.engine.context import Context
from headrace.engine.cursor import Cursor, Indexed
from headrace.engine.options import Options
from headrace.engine.plan import Node


class WithOptions(Node):
    operator = "with_options"
    in_fingerprint = False

    def __init__(self, source: Node, options: Options) -> None:
        super().__init__(source)
        self.options = self.options._updated(options)
        self.given = options

    def settings(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.given._given.items())

    def index(self, context: Context) -> Indexed:
        return self.source.open_index(context)

    def stream(self, context: Context) -> Cursor:
        return self.source.open(context)
