"""A dataset for PyTorch: a loader that resumes exactly, and that DataLoader workers can share."""

from headrace.torch.dataset import TorchDataset

__all__ = ["TorchDataset"]
