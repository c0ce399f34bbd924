"""What `shard_batches(partitions=)` is lowered to."""
