"""The spec of a format whose files declare none."""

import contextlib
import itertools
from collections.abc import Generator
from typing import Any

from headrace._core.data.block import Block
from headrace._core.data.python_rows import python_spec
from headrace._core.formats.protocol import FirstPaths, Format
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.opening import first_good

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
