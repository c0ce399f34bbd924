import random
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from headrace._core.data.block import Block
from headrace._core.plan.options import Options
from headrace._core.run.context import Context
from headrace._core.run.cursor import Cursor
from headrace._core.run.read_ahead import ReadAhead


class Counting(Cursor):
    def __init__(self, context, length, width=1, fails=False):
        super().__init__(context)
        self.length, self.width, self.fails, self.closes = length, width, fails, 0

    def _produce(self, wanted):
        rows = range(self.position, min(self.position + min(wanted, 7), self.length))
        if not rows and self.fails:
            raise MemoryError("fatal")
        return Block.of([np.full(self.width, row) for row in rows]) if rows else None

    def _bookmark(self):
        return "here"

    def _resume(self, bookmark):
        pass

    def close(self):
        self.closes += 1


@pytest.fixture
def context():
    return Context.start(Options(memory_budget=1 << 20), {})


@pytest.fixture(params=["thread", "pool"])
def pool(request, context):
    with closing(context.pool("test", 2)) as pool:
        yield pool if request.param == "pool" else None


def firsts(block):
    return [int(row[0]) for row in block.elements()] if block else []


def test_many_read_skip_and_restore_like_their_sources(context, pool):
    draw = random.Random(0)
    cursors = [ReadAhead(context, Counting(context, 300), pool) for _ in range(16)]
    for _ in range(400):
        number, rows = draw.randrange(16), draw.randrange(1, 30)
        cursor, start = cursors[number], cursors[number].position
        action = draw.choice(["read", "read", "skip", "restore"])
        if action == "read":
            assert firsts(cursor.read(rows)) == list(range(start, min(start + rows, 300)))
        elif action == "skip":
            assert cursor.skip(rows) == min(rows, 300 - start)
        else:
            cursors[number] = ReadAhead(context, lambda inner: Counting(inner, 300), pool)
            cursors[number].restore(cursor.snapshot())
            cursor.close()
            assert cursors[number].position == start
    for cursor in cursors:
        cursor.close()
    assert context.budget.ahead == 0


def test_the_rows_before_a_failure_come_first(context, pool):
    source = Counting(context, 50, fails=True)
    with closing(ReadAhead(context, source, pool)) as cursor:
        assert firsts(cursor.read(50)) == list(range(50))
        with pytest.raises(MemoryError, match="fatal"):
            cursor.next(1)
    assert source.closes == 1


def test_it_gives_way_to_reservations(context, pool):
    source = Counting(context, 10**6, width=1000)
    with closing(ReadAhead(context, source, pool, rows=10**6)) as cursor:
        cursor.start()
        while not context.budget.ahead:
            time.sleep(0.001)
        context.reserve("a buffer", "").resize(context.budget.limit)
        cursor.read(200)
        time.sleep(0.05)
        assert source.position <= 200 + 2 * 14  # The block in hand, and one in the queue.


def test_a_source_is_not_closed_in_the_middle_of_a_read(context, pool):
    entered, go_on, closed = threading.Event(), threading.Event(), threading.Event()

    class Slow(Counting):
        def _produce(self, wanted):
            entered.set()
            go_on.wait(10)

        def close(self):
            closed.set()

    cursor = ReadAhead(context, Slow(context, 1), pool)
    cursor.start()
    assert entered.wait(10)
    cursor.close()
    assert not closed.is_set()
    go_on.set()
    assert closed.wait(10)
