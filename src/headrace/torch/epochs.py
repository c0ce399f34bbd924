"""How worker processes agree on an epoch, and tell their parent that they have used it.

A DataLoader never calls its dataset in the parent, and its seeds can repeat. So the parent numbers
the processes that each thread launches: worker i of a team that began with launch n is launch
n + i. The first of a team to start a pass claims an epoch in a ledger, where the others find it.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import context, reduction
from typing import IO, Any

from headrace._core.plan.random import Draw, Seed, epoch_synchronizers

if sys.platform != "win32":
    import fcntl

_REMEMBERED_PASSES = 256
# What workers have done to a seed since its parent last looked.
_UNTOUCHED, _CLAIMED, _RESTORED = range(3)


class _Ledger:
    """JSON in a file without a name. Both the file and its lock vanish with a killed process."""

    def __init__(self, file: IO[bytes], owner: int) -> None:
        self._file, self.owner = file, owner
        self.launches = threading.local()

    @contextmanager
    def edit(self) -> Iterator[dict[str, Any]]:
        descriptor = self._file.fileno()
        with _lock:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            try:
                line = os.pread(descriptor, os.fstat(descriptor).st_size, 0).partition(b"\n")[0]
                entries = json.loads(line or '{"seeds": {}, "readers": {}, "passes": {}}')
                yield entries
                os.pwrite(descriptor, json.dumps(entries).encode() + b"\n", 0)
            finally:
                fcntl.lockf(descriptor, fcntl.LOCK_UN)

    def count_launch(self) -> int:
        # A random start keeps the numbers of different threads apart.
        last = getattr(self.launches, "last", None) or int.from_bytes(os.urandom(8))
        self.launches.last = last + 1
        return last + 1

    def __reduce__(self) -> Any:
        descriptor = reduction.DupFd(self._file.fileno())
        return _adopt_ledger, (descriptor, self.owner, self.count_launch())


_lock = threading.RLock()
_ledger: _Ledger | None = None
_launch = 0  # This process's number, from its parent.
_seed_names: weakref.WeakKeyDictionary[Seed, str] = weakref.WeakKeyDictionary()
_readers: weakref.WeakSet[SharedEpochs] = weakref.WeakSet()


def _adopt_ledger(descriptor: Any, owner: int, launch: int) -> None:
    global _ledger, _launch
    _ledger, _launch = _Ledger(os.fdopen(descriptor.detach(), "r+b", 0), owner), launch


def _own_ledger() -> _Ledger:
    """A child that is no worker, such as another rank, counts its own epochs."""
    global _ledger
    if sys.platform == "win32":
        raise RuntimeError(
            "DataLoader workers need POSIX file locks to share this dataset; use num_workers=0, "
            "with num_parallel_calls and prefetch in place of workers"
        )
    with _lock:
        if _ledger is None or _ledger.owner != os.getpid():
            _ledger = _Ledger(tempfile.TemporaryFile(buffering=0), os.getpid())  # noqa: SIM115
        return _ledger


def synchronize() -> None:
    """In the parent: learn what workers have used, and publish where every seed stands."""
    if _ledger is None or _ledger.owner != os.getpid():
        return
    with _ledger.edit() as entries:
        counts = [
            (seed, counter, f"{name} {counter}")
            for seed, name in list(_seed_names.items())
            for counter in list(seed.next_epochs)
        ]
        for seed, counter, name in counts:
            value, next_epoch, change = entries["seeds"].get(name, (0, 0, _UNTOUCHED))
            if change == _RESTORED:
                seed.value, seed.next_epochs[counter] = value, next_epoch
            elif change == _CLAIMED:
                seed.next_epochs[counter] = max(seed.next_epochs[counter], next_epoch)
        for reader in _readers:
            reader.in_workers |= entries["readers"].get(reader.name) == "in workers"
        entries["seeds"] = {
            name: (seed.value, seed.next_epochs[counter], _UNTOUCHED)
            for seed, counter, name in counts
        }
        entries["readers"] = {one.name: "resuming" if one.resuming else "free" for one in _readers}


def _synchronize_if_shared(seeds: Iterable[Seed]) -> None:
    if any(seed in _seed_names for seed in seeds):
        synchronize()


class SharedEpochs:
    """The epochs of one dataset, whichever process reads it."""

    def __init__(self, seeds: Sequence[Seed], counter: str) -> None:
        self.name = os.urandom(8).hex()
        self.in_workers = False  # Workers have begun a pass since this was last cleared.
        self.resuming = False  # The next pass starts mid-epoch, which workers cannot do.
        self._passes, self._counter = 0, counter
        with _lock:
            for seed in seeds:
                seed.next_epochs.setdefault(counter, 0)
            self._seeds = {s: _seed_names.setdefault(s, os.urandom(8).hex()) for s in seeds}
            _readers.add(self)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return tuple(self._seeds)

    def for_child(self) -> Any:
        """What must be pickled beside this object, if the pickle is for a new process."""
        ledger = _own_ledger() if context.get_spawning_popen() else None
        synchronize()
        return ledger

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        with _lock:
            if _ledger is None or _ledger.owner == os.getpid():  # A copy has its own epochs.
                self.name = os.urandom(8).hex()
                self._seeds = {seed: os.urandom(8).hex() for seed in self._seeds}
            _seed_names.update(self._seeds)
            _readers.add(self)

    def claim(self, worker: int, restored: dict[Seed, Draw] | None = None) -> dict[Seed, Draw]:
        """In a worker: the draws of its next pass, which are the same for its whole team.

        If the pass was `restored` from a state, the parent's later epochs follow on from it.
        """
        stranger = RuntimeError(
            "this dataset was made inside a DataLoader worker, so the workers cannot agree on "
            "their shares; call to_torch() in the main process"
        )
        if _ledger is None:
            raise stranger
        self._passes += 1
        key = f"{self.name} {_launch - worker} {self._passes}"
        with _ledger.edit() as entries:
            passes, seeds, readers = entries["passes"], entries["seeds"], entries["readers"]
            if self.name not in readers:
                raise stranger
            if readers[self.name] == "resuming" and restored is None:
                raise RuntimeError(
                    "load_state_dict left this dataset mid-epoch, where DataLoader workers cannot "
                    "start; iterate over the dataset itself, or use num_workers=0"
                )
            if key not in passes:
                readers[self.name] = "in workers"
                change = _RESTORED if restored else _CLAIMED
                names = {seed: f"{name} {self._counter}" for seed, name in self._seeds.items()}
                passes[key] = [
                    restored[seed] if restored else seeds[name][:2] for seed, name in names.items()
                ]
                for name, (value, epoch) in zip(names.values(), passes[key], strict=True):
                    seeds[name] = (value, epoch + 1, max(change, seeds[name][2]))
                entries["passes"] = dict(list(passes.items())[-_REMEMBERED_PASSES:])
        return {seed: Draw(*draw) for seed, draw in zip(self._seeds, passes[key], strict=True)}


def _before_fork() -> None:
    if _readers:
        _own_ledger().count_launch()
        synchronize()


def _in_forked_child() -> None:
    global _lock, _launch
    _lock = threading.RLock()
    _launch = getattr(_ledger.launches, "last", 0) if _ledger else 0


epoch_synchronizers.append(_synchronize_if_shared)
if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
