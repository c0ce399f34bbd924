"""From indices to a batch, in the trainer's process or in a worker."""

import functools
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import collate, worker

from headrace._core.plan.random import derive
from headrace._core.run.threads import Stop
from headrace.torch.dataloader import generators


class Request(NamedTuple):
    indices: Any
    key: int  # Seeds the batch.
    worker: int
    worker_seed: int


class Answer(NamedTuple):
    batch: Any
    reading_seconds: float
    collating_seconds: float


class Fetch:
    """It is pickled for each epoch. A worker keeps its copy while the pickle stays the same."""

    def __init__(self, loader: Any) -> None:
        self._dataset, self._collate = loader.dataset, loader.collate_fn
        self._is_batched = loader.batch_sampler is not None
        self._workers, self._initialise = loader.num_workers, loader.worker_init_fn
        self._default_dtype = torch.get_default_dtype()
        self._held: list[Any] | None = None

    def here(self, request: Request) -> Answer:
        if self._held is None:
            self._held = generators.held_by(self._dataset, self._collate)
        with generators.Borrowed(self._held):
            return self._fetch(request, self._held)

    def __call__(self, request: tuple[Any, ...] | None, stop: Stop) -> tuple[Any, ...] | None:
        """The job of a worker. Plain tuples cross, since they open fastest."""
        stop.check()
        if request is None:  # The parent only waits for this worker to start.
            return None
        asked = Request(*request)
        worker._worker_info = worker.WorkerInfo(
            id=asked.worker,
            num_workers=self._workers,
            seed=asked.worker_seed,
            dataset=self._dataset,
        )
        if self._held is None:
            self._prepare_worker(asked)
            self._held = generators.held_by(self._dataset, self._collate)
        return tuple(self._fetch(asked, self._held))

    def _prepare_worker(self, request: Request) -> None:
        torch.set_num_threads(1)
        torch.set_default_dtype(self._default_dtype)
        _stack_in_private_memory()
        generators.seed((), derive(request.worker_seed))
        torch.default_generator.manual_seed(request.worker_seed)
        if self._initialise is not None:
            self._initialise(request.worker)

    def _fetch(self, request: Request, held: list[Any]) -> Answer:
        generators.seed(held, request.key)
        began = perf_counter()
        try:
            rows = self._read(request.indices)
            read = perf_counter()
            return Answer(self._collate(rows), read - began, perf_counter() - read)
        except StopIteration as error:  # It would end the epoch without a word.
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error

    def _read(self, indices: Any) -> Any:
        if not self._is_batched:
            return self._dataset[indices]
        if read_many := getattr(self._dataset, "__getitems__", None):
            return read_many(indices)
        return [self._dataset[index] for index in indices]


@functools.cache
def _stack_in_private_memory() -> None:
    """In a worker, torch would stack each batch into a new file of /dev/shm."""

    def outside_worker(stack: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        info, worker._worker_info = worker._worker_info, None
        try:
            return stack(*arguments, **options)
        finally:
            worker._worker_info = info

    stacks = collate.default_collate_fn_map
    stacks[torch.Tensor] = functools.partial(outside_worker, stacks[torch.Tensor])
