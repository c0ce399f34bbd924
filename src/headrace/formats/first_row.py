"""The spec of a format whose files declare none."""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any

from headrace.data.block import Block
from headrace.data.python_rows import python_spec
from headrace.engine.context import Context
from headrace.engine.options import Options
from headrace.engine.plan import first_good
from headrace.formats.protocol import FirstPaths, Format

_MOST_ROWS = 100


def spec_of_first_row(format: Format, first_paths: FirstPaths) -> Any:
    with contextlib.closing(_rows(format, first_paths)) as rows:
        return python_spec(first_good(itertools.islice(rows, _MOST_ROWS), format.operator))


def _rows(format: Format, first_paths: FirstPaths) -> Generator[Block, None, None]:
    context = Context.start(Options(), {})._replace(block_rows=_MOST_ROWS)
    for path in first_paths():
        with contextlib.closing(format.stream(context, path)) as cursor:
            while block := cursor.next(1):
                yield block
