"""Whose epochs a pass counts.

Ranks must run the same epoch without talking. So each share of a dataset has a count of its own,
which neither another share nor the undivided dataset moves, and a look uses up no epoch.
"""

from headrace._core.plan import random
from headrace._core.plan.node import Node
from headrace._core.plan.random import Draw, Seed

_LOOKS = tuple(map(str, range(1, 6)))  # The counts of a `take` that only looks.


def counter_of(plan: Node) -> str:
    """The key in `Seed.next_epochs`. It is empty for a plan that is not a rank's share."""
    if not plan.facts.shards:
        return ""
    nodes = [node for node in plan.walk() if node.facts.shards]
    if any(node.operator == "from_handle" for node in nodes):  # Its actor runs each pass once.
        return ""
    shards = [node.arguments() for node in nodes if node.operator == "shard"]
    looks = any(node.operator == "take" and node.arguments() in _LOOKS for node in nodes)
    return f"{plan.facts.rank} of {plan.facts.shards} {shards}" + " look" * looks


def counting_seeds(plan: Node) -> tuple[Seed, ...]:
    """The seeds that count a plan's epochs. A plan without any gets one for that."""
    return plan.seeds or (plan.kept(_spare_seed),)


def _spare_seed() -> Seed:
    return Seed(0)


class Epoch:
    """Which epoch an iterator reads, and whether it has used that epoch up."""

    def __init__(self, plan: Node) -> None:
        self._cardinality, self.counter = plan.cardinality, counter_of(plan)
        self.seeds = counting_seeds(plan)
        self.pinned: dict[Seed, Draw] | None = None  # Until then, it is whichever comes next.
        self.is_started = False
        self.may_be_look = False  # It has started, but has not yet used up its epoch.
        self.looks = 0  # Earlier epochs that looks at a loader used up. It leaves them uncounted.
        self.look_size = 1  # A rank that takes no more elements than this has only looked.

    def draws(self) -> dict[Seed, Draw]:
        return self.pinned or random.peek_epochs(self.seeds, self.counter)

    def choose(self, number: int) -> None:
        """Read this epoch, and use up none."""
        self.pinned, self.is_started = {seed: Draw(seed.value, number) for seed in self.seeds}, True

    def begin(self) -> None:
        if self.is_started:
            return
        if self.counter and not 0 <= self._cardinality <= self.look_size:
            self.pinned, self.is_started, self.may_be_look = self.draws(), True, True
        else:
            self.use()

    def reading(self, rows: int, position: int) -> int:
        """While it may be a look: how many of `rows` to read from `position` on."""
        if position < self.look_size:
            return min(rows, self.look_size - position)
        self.use()
        return rows

    def use(self) -> None:
        """The pass is no look, however little it reads."""
        if self.may_be_look or not self.is_started:
            self.pinned = self.pinned or {}
            random.claim_epochs(self.seeds, self.counter, self.pinned)
            self.is_started, self.may_be_look = True, False

    def restore(self, draws: dict[Seed, Draw], *, is_started: bool) -> None:
        """Later iterators follow with the epochs after this one."""
        random.rewind_epochs(draws, self.counter, used=is_started)
        self.pinned, self.is_started, self.may_be_look = draws, is_started, False
