"""Ctrl-C at any moment of a pass over one of the loaders for torch."""

import random
import signal
import sys
from functools import partial

import pytest
import torch
from support.indexed_datasets import Augmented

import headrace as hr

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs signals"),
    pytest.mark.skipif(sys.version_info[:2] == (3, 14), reason="cpython#148874"),
    pytest.mark.timeout(method="thread"),  # The other method would take the alarm.
]


def seeded():
    return torch.Generator().manual_seed(0)


def accelerated(batches):
    return hr.accelerate.prepare(batches, pytest.importorskip("accelerate").Accelerator(cpu=True))


SHUFFLED = partial(hr.Dataset.range(600).shuffle, 9, seed=0)
# With the longest time until an interrupt, which must let a step or two pass.
LOADERS = {
    "to_torch": (lambda: SHUFFLED().batch(2).to_torch(), 5e-4),
    "Accelerate": (lambda: accelerated(SHUFFLED().batch(2)), 5e-4),
    "Accelerate reads ahead": (lambda: accelerated(SHUFFLED().filter(bool).batch(9)), 2e-3),
    "DataLoader": (lambda: hr.torch.DataLoader(Augmented(), 2, True, generator=seeded()), 1e-3),
    "large batches": (
        lambda: hr.torch.DataLoader(range(9000), 300, True, generator=seeded()),
        1e-3,
    ),
}


class Interrupts:
    def __init__(self):
        self.is_armed, self.count, self._chance = False, 0, random.Random(0)

    def __call__(self, _, frame):
        # Python drops an exception in a finalizer or a collector's callback, whoever wrote that.
        is_dropped = frame.f_code.co_name.endswith(("remove", "__del__", "gc_callback"))
        if self.is_armed and not is_dropped:
            self.count += 1
            raise KeyboardInterrupt

    def read(self, batches, into, seconds):
        """Whether it got to the end."""
        try:
            self.is_armed = True
            signal.setitimer(signal.ITIMER_REAL, self._chance.uniform(1e-5, seconds))
            for batch in batches:
                into.append(batch)
            self.is_armed = False
        except KeyboardInterrupt:
            self.is_armed = False
            return False
        return True


@pytest.fixture
def interrupts():
    before = signal.signal(signal.SIGALRM, handler := Interrupts())
    yield handler
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("restores", [False, True])
@pytest.mark.parametrize(("make", "seconds"), LOADERS.values(), ids=LOADERS)
def test_an_interrupt_loses_and_repeats_no_batch(make, seconds, restores, interrupts):
    want = torch.cat(list(make()))
    while interrupts.count < 100:
        batches, got, wait = iter(loader := make()), [], seconds
        count = 0
        while not interrupts.read(batches, got, wait):
            count, wait = len(got), seconds if len(got) > count else 1.5 * wait
            if restores:
                state, loader = loader.state_dict(), make()
                loader.load_state_dict(state)
                if loader.epoch:  # The pass had ended.
                    break
                batches = iter(loader)
        assert torch.cat(got).equal(want)
