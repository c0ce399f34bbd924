"""Mixtures, and ranks that divide a stream."""

from headrace import Dataset
from support.contract_rows import Row, indexed

STAGES = [(0, {"given": 1}), (2, {"given": 2, "other": 1}), (8, {"other": 1, "given": 1})]


def mixed(dataset, weights, other_rows=4):
    """No row is left unread, or a second epoch over a stream would be refused."""
    return Dataset.mix({"given": dataset, "other": indexed(other_rows, 100)}, weights, seed=3)


def partitioned(rows, ranks, **options):
    return rows.batch(4).shard_batches(ranks, ranks - 1, partitions=2, **options)


# fmt: off
TABLE = [
    Row("mix", 13, lambda d: mixed(d, {"given": 0.7, "other": 0.3})),
    Row("mix/stages", 12, lambda d: mixed(d, STAGES, 3)),
    Row("shard_batches/partitions", 6,
        lambda: partitioned(indexed().shuffle(3, seed=1).repeat(), 2).take(6)),
    Row("shard_batches/finite-partitions", 3, lambda: partitioned(indexed(), 1, remainder="pad")),
]
# fmt: on
