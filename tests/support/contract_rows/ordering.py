"""Operators that pick rows, or change their order."""

from support.contract_rows import Row, fail_some, indexed

# fmt: off
TABLE = [
    Row("global_shuffle", 9, lambda: indexed().global_shuffle(1)),
    Row("global_shuffle/errors", 9, lambda: indexed().map(fail_some, 2).global_shuffle(1)),
    Row("shuffle/sliding", 9, lambda d: d.shuffle(3, seed=1)),
    Row("shuffle/full", 9, lambda d: d.shuffle(10**12, seed=1)),
    Row("shuffle/fixed", 9, lambda d: d.shuffle(4, seed=1, reshuffle_each_iteration=False)),
    Row("shuffle/endless", 12, lambda d: d.repeat().shuffle(4, seed=1).take(12)),
    Row("repeat", 18, lambda d: d.repeat(2)),
    Row("repeat/endless", 12, lambda d: d.repeat().take(12)),
    Row("take", 5, lambda d: d.take(5)),
    Row("skip", 6, lambda d: d.skip(3)),
    Row("shard", 3, lambda d: d.shard(3, 2)),
    Row("split", 6, lambda d: d.split([2 / 3, 1 / 3], seed=1)[0]),
]
# fmt: on
