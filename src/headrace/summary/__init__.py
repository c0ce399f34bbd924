"""TensorBoard logs that stay small."""

from headrace.summary.reading import read_events
from headrace.summary.slimming import slim
from headrace.summary.writer import FileWriter

__all__ = ["FileWriter", "read_events", "slim"]
