"""Making batches, and taking them apart."""

from support.contract_rows import UNKNOWN, Row, uneven


def bucketed(dataset, **options):
    return uneven(dataset).bucket_by_sequence_length(
        lambda _, tokens: len(tokens), [2, 5], [3, 2, 1], **options
    )


# fmt: off
TABLE = [
    Row("bucket_by_sequence_length", UNKNOWN, lambda d: bucketed(d)),
    Row("bucket_by_sequence_length/boundary", UNKNOWN,
        lambda d: bucketed(d, pad_to_bucket_boundary=True, drop_remainder=True)),
    Row("padded_batch", 3, lambda d: uneven(d).padded_batch(4), counts_errors=False),
    Row("ragged_batch", 3, lambda d: uneven(d).ragged_batch(4), counts_errors=False),
    Row("rebatch", UNKNOWN, lambda d: d.batch(4).rebatch(3)),
    Row("rebatch/sizes", UNKNOWN, lambda d: d.batch(2).rebatch([1, 3])),
    Row("batch", 3, lambda d: d.batch(4), counts_errors=False),
    Row("batch/drop", 4, lambda d: d.batch(2, drop_remainder=True), counts_errors=False),
    Row("batch/unstackable", 2, lambda d: d.repeat(2).take(7).batch(2).batch(2),
        counts_errors=False),
    Row("shard_batches", 2, lambda d: d.batch(4).shard_batches(2, 1), counts_errors=False),
    Row("shard_batches/pad", 3, lambda d: d.batch(4).shard_batches(3, 2, "pad"),
        counts_errors=False),
    Row("unbatch", UNKNOWN, lambda d: d.batch(4).unbatch()),
]
# fmt: on
