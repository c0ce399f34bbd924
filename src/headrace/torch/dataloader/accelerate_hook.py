"""Accelerate copies a loader's arguments into a plain DataLoader, in `prepare` and again in
`skip_first_batches`, and has no hook for another class. So one argument carries a mark, and
Accelerate's constructor is wrapped to put our loader back wherever it meets that mark.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any


class MarkedTimeout(float):
    rebuild: Callable[..., Any]  # From Accelerate's loader and the arguments, to ours.


@functools.cache
def install() -> None:
    module = sys.modules["accelerate.data_loader"]
    construct = module.DataLoaderAdapter.__init__

    @functools.wraps(construct)
    def construct_ours(
        self: Any, dataset: Any, use_stateful_dataloader: bool = False, *rest: Any, **options: Any
    ) -> None:
        construct(self, dataset, use_stateful_dataloader, *rest, **options)
        if not isinstance(timeout := options.get("timeout"), MarkedTimeout):
            return
        if issubclass(type(self), module.DataLoaderDispatcher):
            raise ValueError(
                "with dispatch_batches one process would load for all, and the state would be "
                "wrong; set dispatch_batches=False for an hr.torch.DataLoader"
            )
        self.base_dataloader = timeout.rebuild(self, dataset, **options)
        self.dl_state_dict = self.base_dataloader.state_dict()

    module.DataLoaderAdapter.__init__ = construct_ours


def without_skips(sampler: Any) -> tuple[Any, int]:
    """The sampler inside `skip_first_batches`, and how many batches that skips."""
    module, skipped = sys.modules.get("accelerate.data_loader"), 0
    while module and isinstance(sampler, module.SkipBatchSampler):
        sampler, skipped = sampler.batch_sampler, skipped + sampler.skip_batches
    return sampler, skipped
