"""Map-style datasets and samplers as programs write them. Workers import this by name."""

import os
import random
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils import data

ROWS = 22


class Pair(NamedTuple):
    left: int
    right: float


class Records(data.Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return {
            "picture": np.full((3, 40, 40), index, np.float32),
            "turned": torch.arange(6).view(2, 3).t() + index,
            "label": index,
            "name": f"row {index}",
            "pair": Pair(index, index / 2),
            "views": [torch.ones(2, dtype=torch.bfloat16), torch.zeros(3)],
        }


class ManyAtOnce(Records):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


class Jitter:
    def __init__(self):
        self.generators = np.random.default_rng(), random.Random(), torch.Generator()

    def __call__(self):
        numpy, python, of_torch = self.generators
        return [numpy.random(), python.random(), torch.rand((), generator=of_torch).item()]


class Augmented(data.Dataset):
    """Rows of an index and six draws."""

    def __init__(self):
        self.transforms = [Jitter()]

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        draws = [random.gauss(), np.random.normal(), torch.randn(()).item()]
        return torch.tensor([int(index), *draws, *self.transforms[0]()])


class Scripted(data.Dataset):
    def __init__(self, read):
        self.read = read

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return self.read(self, index)


def dies_once(marker):
    def read(_, index):
        if index == 9 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(3)
        return index

    return read


def hangs_once(marker):
    def read(_, index):
        if index == 4 and not Path(marker).exists():
            Path(marker).touch()
            time.sleep(100)
        return index

    return read


class Buckets(data.Sampler):
    """Batches of uneven sizes, drawn one by one from the global generators. It has no length."""

    def __iter__(self):
        left = np.random.permutation(ROWS).tolist()
        while left:
            yield [left.pop() for _ in range(min(len(left), random.randint(2, 5)))]


class CountsItsEpochs(data.Sampler):
    def __init__(self):
        self.passes, self.generator = 0, np.random.default_rng(5)

    def __len__(self):
        return ROWS

    def __iter__(self):
        self.passes += 1
        return iter(np.roll(self.generator.permutation(ROWS), self.passes))


class ShufflesInPlace(data.Sampler):
    def __init__(self):
        self.indices = list(range(ROWS))

    def __iter__(self):
        random.shuffle(self.indices)
        return iter(self.indices)
