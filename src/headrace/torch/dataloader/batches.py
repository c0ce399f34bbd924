"""The batches of one pass, in the order of its sampler."""

import functools
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from headrace._core.data import checks
from headrace._core.data.errors import warn
from headrace._core.plan.random import derive
from headrace._core.run.global_generators import Drawn
from headrace._core.run.threads import Stop
from headrace._core.workers.calls import ATTEMPTS
from headrace._core.workers.crew import Crew, Died, Team, Ticket
from headrace.torch.dataloader import samplers
from headrace.torch.dataloader.fetching import Answer, Fetch, Request


@dataclass(slots=True)
class Step:
    request: Request
    digest: int
    ticket: Ticket | None = None
    pinning: "Future[Answer] | None" = None
    outcome: Answer | Exception | None = None


class Batches:
    """A step stays in `steps` until it has its outcome, so Ctrl-C or a timeout loses none."""

    def __init__(
        self, loader: Any, crew: Crew, order: samplers.Order, key: int, first: int
    ) -> None:
        self._order, self._key, self._count = order, key, first
        self._fetch, self._crew, self._stop = Fetch(loader), crew, Stop()
        self._workers, self._timeout = loader.num_workers, float(loader.timeout)
        self._ahead = self._workers * (loader.prefetch_factor or 2)
        self._team: Team | None = None
        self._has_all = False
        self.has_lost_indices = False
        self._pinner = _pinner() if loader.pin_memory else None
        self.steps: deque[Step] = deque()

    def sample(self, count: int = 1) -> None:
        """Have indices for `count` steps, and for those that workers make ahead."""
        try:
            self._sample(count + self._ahead)
        except KeyboardInterrupt:  # It ends a sampler that is a generator.
            self.has_lost_indices = True
            self.dismiss_workers()
            raise

    def _sample(self, count: int) -> None:
        while len(self.steps) < count and not self._has_all:
            indices = self._order.next()
            if indices is samplers.END:
                self._has_all = True
                break
            if self._workers and type(indices) is list:  # A sampler may fill one list again.
                indices = indices.copy()
            # The indices set ranks apart, but not those that share a replica and its rows.
            digest, worker = samplers.digest(indices), self._count % (self._workers or 1)
            key = derive(self._key, self._count, digest)
            self.steps.append(
                Step(Request(indices, key, worker, (self._key >> 2) + worker), digest)
            )
            self._count += 1

    def finish_first(self) -> None:
        """Give the first step its outcome."""
        step = self.steps[0]
        try:
            self._submit()
            if step.outcome is None and step.pinning is None:
                self._collect(step)
            if step.pinning is not None:
                error = step.pinning.exception()
                step.outcome = error if isinstance(error, Exception) else step.pinning.result()
            if self._pinner and len(self.steps) > 1:  # It is pinned while the trainer works.
                after = self.steps[1]
                if after.ticket and after.ticket.is_ready():
                    self._collect(after)
        except BaseException:
            self.dismiss_workers()
            raise
        if self._has_all and len(self.steps) == 1:  # Lightning never asks for more.
            self.dismiss_workers()

    def _submit(self) -> None:
        for step in self.steps if self._workers else ():
            if step.ticket is None and step.outcome is None and step.pinning is None:
                team = self._team or self._hire()
                step.ticket = team.submit(step.request.worker, tuple(step.request))

    def _hire(self) -> Team:
        self._crew.drawn = Drawn(("torch",))  # Every batch is seeded, so no draw needs watching.
        try:
            self._team = team = self._crew.hire(self._fetch)
        except TypeError as error:
            raise TypeError(
                "workers are new processes, so the dataset, collate_fn and worker_init_fn must be "
                f"pickled, but: {error.__cause__}. Open files and connections in worker_init_fn, "
                "or on first use and leave them out in __getstate__; or use num_workers=0"
            ) from error.__cause__
        if self._timeout:  # It is for batches, and a worker's imports take seconds.
            for started in [team.submit(number, None) for number in range(self._workers)]:
                while not started.is_ready(1.0):
                    pass
        return team

    def _collect(self, step: Step) -> None:
        for attempt in range(1, ATTEMPTS + 1):
            if self._timeout and step.ticket and not step.ticket.is_ready(self._timeout):
                raise RuntimeError(f"DataLoader timed out after {self._timeout:g} seconds")
            try:
                answer = self._answer(step)
            except Died as death:
                if attempt == ATTEMPTS:
                    step.outcome = RuntimeError(
                        f"a DataLoader worker died {ATTEMPTS} times on the indices "
                        f"{checks.brief(step.request.indices)} ({death}); the dataset may crash or "
                        "run out of memory on one of them. Use num_workers=0 to find out"
                    )
                self.dismiss_workers() if self._timeout else self._forget(step.request.worker)
                self._submit()
                continue
            except Exception as error:
                step.outcome = error
            else:
                if self._pinner:
                    step.pinning = self._pinner.submit(_pinned, answer)
                else:
                    step.outcome = answer
            step.ticket = None
            return

    def _answer(self, step: Step) -> Answer:
        if step.ticket is None:
            return self._fetch.here(step.request)
        return Answer(*step.ticket.result(self._stop))

    def _forget(self, worker: int) -> None:
        for step in self.steps:
            if step.request.worker == worker:
                step.ticket = None

    def dismiss_workers(self) -> None:
        """They are hired again if the pass goes on."""
        team, self._team = self._team, None
        for step in self.steps:
            step.ticket = None
        if team:
            team.close()


def _pinner() -> ThreadPoolExecutor | None:
    """Its thread ends when it is freed."""
    devices = getattr(torch, "accelerator", torch.cuda)
    if not devices.is_available() or torch.backends.mps.is_available():
        warn("pin_memory is set, but no accelerator here can use it; leave it out")
        return None
    if devices is torch.cuda:
        choose = functools.partial(torch.cuda.set_device, torch.cuda.current_device())
    else:
        choose = functools.partial(devices.set_device_index, devices.current_device_index())
    return ThreadPoolExecutor(1, "headrace-pin", choose)


def _pinned(answer: Answer) -> Answer:
    return answer._replace(batch=pin_memory(answer.batch))  # type: ignore[no-untyped-call]
