"""One pipeline in a Ray actor, read by several processes."""

from headrace.distributed.api import release, share

__all__ = ["release", "share"]
