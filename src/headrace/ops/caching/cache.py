"""cache: the first whole pass is kept, in memory or in a file, and later passes read it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol

from headrace.data.block import Block, concat
from headrace.data.elements import Indices
from headrace.data.errors import DataError, warn
from headrace.engine.accumulator import Accumulator
from headrace.engine.context import BLOCK_BYTES, Context
from headrace.engine.cursor import Cursor, Indexed, OneInput
from headrace.engine.memory import Reservation
from headrace.engine.plan import Node


class Frame(NamedTuple):
    """A stored block, which need not be loaded to be skipped."""

    rows: int
    load: Callable[[], Block]


class Draft(Protocol):
    """A pass being stored. Nobody sees it before `commit`."""

    def add(self, block: Block) -> None: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...


class Cache(Node, ABC):
    operator = "cache"

    def __init__(self, source: Node) -> None:
        if source.endless:
            raise ValueError(
                "cache needs an input that ends, or it would grow forever; put cache before "
                "repeat, or take a part first"
            )
        super().__init__(source)
        self.streams = True
        self.reshuffles = False

    @abstractmethod
    def stored(self, context: Context) -> Generator[Frame, None, None] | None:
        """The frames of a whole pass, if there is one."""

    @abstractmethod
    def draft(self, context: Context) -> Draft: ...

    def index(self, context: Context) -> Indexed:
        return self.source.open_index(context) if context.peeking else _Loaded(context, self)

    def stream(self, context: Context) -> Cursor:
        context = context.frozen()
        if (frames := self.stored(context)) is not None:
            return _Reading(context, frames)
        return self.source.open(context) if context.peeking else _Filling(context, self)


class MemoryCache(Cache):
    def __init__(self, source: Node) -> None:
        super().__init__(source)
        # The seeds that the blocks came from, since loading a state can change them.
        self._contents: tuple[list[int], list[Block]] | None = None

    def _seed_values(self, context: Context) -> list[int]:
        return [context.draws[seed].value for seed in self.seeds]

    def stored(self, context: Context) -> Generator[Frame, None, None] | None:
        contents = self._contents
        if contents is None or contents[0] != self._seed_values(context):
            return None
        return (Frame(block.rows, block.copy) for block in contents[1])

    def draft(self, context: Context) -> Draft:
        def keep(blocks: list[Block]) -> None:
            self._contents = (self._seed_values(context), blocks)

        return _MemoryDraft(context.reserve("cache()", "give cache a filename"), keep)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_contents": None}


class _MemoryDraft:
    def __init__(self, reservation: Reservation, keep: Callable[[list[Block]], None]) -> None:
        self._reservation, self._keep = reservation, keep
        self._blocks: list[Block] = []

    def add(self, block: Block) -> None:
        self._reservation.grow(block.nbytes)
        self._blocks.append(block)

    def commit(self) -> None:
        self._keep(self._blocks)

    def discard(self) -> None:
        self._blocks = []
        self._reservation.resize(0)


class _Reading(Cursor):
    def __init__(self, context: Context, frames: Generator[Frame, None, None]) -> None:
        super().__init__(context)
        self._frames = frames
        self._upcoming: Frame | None = None

    def _produce(self, wanted: int) -> Block | None:
        frame, self._upcoming = self._upcoming or next(self._frames, None), None
        return None if frame is None else frame.load()

    def _skip(self, rows: int) -> int:
        frame = self._upcoming = self._upcoming or next(self._frames, None)
        if frame is None or frame.rows > rows:
            return 0
        self._upcoming = None
        return frame.rows

    def close(self) -> None:
        self._frames.close()


class _Filling(OneInput):
    """It has no bookmark: a restored cursor replays its pass, and so completes the cache."""

    def __init__(self, context: Context, node: Cache) -> None:
        super().__init__(context, node.source.open(context))
        self._node = node
        self._draft: Draft | None = None
        self._keeping = True
        self._small: list[Block] = []  # Joined before they are stored, for speed when read.
        self._small_bytes = 0

    def _produce(self, wanted: int) -> Block | None:
        block = self.source.next(wanted)
        if self._keeping:
            self._keep(block)
        return block

    def _keep(self, block: Block | None) -> None:
        draft = self._draft = self._draft or self._node.draft(self.context)
        if block is not None and block.errors:
            warn(
                "cache keeps nothing from a pass that has errors, so its input will run again; "
                "put ignore_errors before cache"
            )
            self._stop_keeping()
            return
        if block is not None:
            self._small.append(block.copy())
            self._small_bytes += block.nbytes
        # With an exact length, a consumer that stops at the last row has still read a whole pass.
        whole = block is None or (self._node.indexed and self.source.position == self._node.length)
        if self._small and (whole or self._small_bytes >= BLOCK_BYTES):
            draft.add(concat(self._small).compacted())
            self._small, self._small_bytes = [], 0
        if whole:
            draft.commit()
            self._stop_keeping()

    def _stop_keeping(self) -> None:
        if self._draft is not None:
            self._draft.discard()
        self._keeping, self._draft, self._small = False, None, []

    def close(self) -> None:
        self._stop_keeping()
        super().close()


class _Loaded(Indexed):
    """The whole cache as one block, for a consumer that reads by position."""

    def __init__(self, context: Context, node: Cache) -> None:
        self._context, self._node, self.length = context, node, node.length
        self._reservation = context.reserve(
            "global_shuffle or shard_batches after cache", "use shuffle or shard in its place"
        )
        self._block: Block | None = None

    def _load(self) -> Block:
        pile, sizer = Accumulator(self._reservation, self.length), self._context.sizer()
        cursor = self._node.stream(self._context)
        try:
            while block := cursor.next(sizer.rows):
                pile.add(block, sizer.observe(block))
        finally:
            cursor.close()
        if pile.rows != self.length:
            raise DataError(f"the cache has {pile.rows} elements, not {self.length}; delete it")
        block = pile.join()
        self._reservation.resize(block.nbytes)
        return block

    def gather(self, positions: Indices) -> Block:
        self._block = self._block or self._load()
        return self._block.take(positions)

    def close(self) -> None:
        self._block = None
        self._reservation.resize(0)
