"""Reading states of versions 1 and 2.

The partitions that version 2 was saved over are rebuilt by `planner.partitions`.
"""
