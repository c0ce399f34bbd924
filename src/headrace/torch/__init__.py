"""A dataset for PyTorch: a loader that resumes exactly, and that DataLoader workers can share."""

from headrace.torch.dataset import TorchDataset
from headrace.torch.ranks import any_rank

__all__ = ["TorchDataset", "any_rank"]
