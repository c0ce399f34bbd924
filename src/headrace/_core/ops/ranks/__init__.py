"""`shard_batches`, and what it is lowered to without partitions. See `planner.ranks`."""
