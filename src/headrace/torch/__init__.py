"""Loaders for PyTorch that resume exactly: one for its datasets, and one for our pipelines."""

from headrace.torch.dataloader.loader import DataLoader
from headrace.torch.dataset import TorchDataset
from headrace.torch.ranks import any_rank

__all__ = ["DataLoader", "TorchDataset", "any_rank"]
