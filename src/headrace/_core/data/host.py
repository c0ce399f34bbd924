"""The cores and memory that this rank may use."""

import contextlib
import functools
import glob
import math
import os
import re
import sys
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

if sys.platform != "win32":
    import resource

_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.
_MEMBERSHIPS, _CGROUPS = "/proc/self/cgroup", "/sys/fs/cgroup"
# The ranks on this machine: of torchrun, Accelerate and Ray Train; of DeepSpeed.
_TORCH_COUNTS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE")
# Of Open MPI; of MPICH and Intel MPI; of MVAPICH; of Cray PALS.
_MPI_COUNTS = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)


class Host(NamedTuple):
    cores: int
    memory: int  # In bytes.

    @property
    def budget(self) -> int:
        """The default memory budget. The other half is left to the model and the program."""
        return self.memory // 2


def host() -> Host:
    """This rank's part of the machine. It is not kept: some launchers start ranks mid-program."""
    started, scheduled = _first_count(_TORCH_COUNTS), _first_count(_MPI_COUNTS) or _slurm_tasks()
    if not started and scheduled <= 1:
        started = _ranks_without_launcher()
    ranks, shared, own = max(1, started, scheduled), *_group_limits()
    cores = _affinity(0)
    # A rank may be pinned already, so the cores to divide are those that all ranks draw from.
    if scheduled >= ranks > 1:
        cores = min(cores, shared.cores // ranks)
    elif ranks > 1:
        cores = min(cores, max(cores, _affinity(os.getppid())) // ranks)
    cores = min(cores, math.ceil(shared.quota / ranks), math.ceil(own.quota))
    return Host(max(1, cores), min(shared.memory // ranks, own.memory, *_process_limits()))


def _count(name: str) -> int:
    """Zero unless the environment holds such a number."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 8 else 0


def _first_count(names: tuple[str, ...]) -> int:
    return next(filter(None, map(_count, names)), 0)


def _slurm_tasks() -> int:
    """Those that srun started on this node. It lists them by node, as in `8(x3),4`."""
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE")
    if not listed:
        return 0
    node = _count("SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return 0


def _ranks_without_launcher() -> int:
    """Lightning, `torch.multiprocessing` and JAX tell only how many ranks there are in all."""
    if _is_here("JAX_COORDINATOR_ADDRESS"):
        return _count("JAX_NUM_PROCESSES")
    world, torch = _count("WORLD_SIZE"), sys.modules.get("torch.distributed")
    if not world and hasattr(torch, "get_world_size") and torch and torch.is_initialized():
        world = torch.get_world_size()
    if world <= 1 or _is_here("MASTER_ADDR"):
        return world
    # On several machines, there is one rank for each GPU.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return min(world, len(visible.split(",") if visible else glob.glob("/dev/nvidia[0-9]*")))


def _is_here(variable: str) -> bool:
    """Whether ranks meet at an address that no other machine can reach."""
    return os.environ.get(variable, "").startswith(("localhost", "127.", "::1", "[::1]"))


def _affinity(pid: int) -> int:
    if hasattr(os, "sched_getaffinity"):
        with contextlib.suppress(OSError):
            return len(os.sched_getaffinity(pid))
    return os.cpu_count() or 1


def _process_limits() -> list[int]:
    if sys.platform == "win32":
        return []
    soft = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in soft if limit != resource.RLIM_INFINITY]


class _Limits(NamedTuple):
    cores: int = sys.maxsize
    quota: float = sys.maxsize  # Processor seconds a second.
    memory: int = sys.maxsize


def _text(path: str) -> str:
    """Empty if this system has no such file."""
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _numbers(*paths: str) -> list[int]:
    """No limit is written as `max` or -1, which is left out."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdecimal()]


def _limits_in(folder: str) -> _Limits:
    """Those of one control group, in either version's files."""
    listed = _text(f"{folder}cpuset.cpus.effective") or _text(f"{folder}cpuset.effective_cpus")
    spans = re.findall(r"(\d+)(?:-(\d+))?", listed)
    cores = sum(int(last or first) - int(first) + 1 for first, last in spans)
    times = _numbers(f"{folder}cpu.max", f"{folder}cpu.cfs_quota_us", f"{folder}cpu.cfs_period_us")
    quota = times[0] / times[1] if len(times) == 2 else sys.maxsize
    memory = _numbers(f"{folder}memory.max", f"{folder}memory.limit_in_bytes")
    return _Limits(cores or sys.maxsize, quota, min(memory, default=sys.maxsize))


def _group_folders() -> Iterator[str]:
    """Of this process's control groups, and of those above them."""
    for membership in _text(_MEMBERSHIPS).splitlines():
        _, controllers, group = membership.split(":", 2)
        if {"", "memory", "cpu", "cpuset"} & set(controllers.split(",")):
            for level in accumulate(f"{part}/" for part in group.split("/")):
                yield f"{_CGROUPS}/{controllers}{level}"


@functools.cache
def _group_limits() -> tuple[_Limits, _Limits]:
    """What the ranks on this machine share, and what SLURM has given to this one alone."""
    if sys.platform == "win32":
        memory = _ASSUMED_MEMORY
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shared, own = [_Limits(os.cpu_count() or 1, memory=memory)], [_Limits()]
    for folder in _group_folders():
        is_own = re.search(r"/task_\d+/", folder) and _slurm_tasks() > 1
        (own if is_own else shared).append(_limits_in(folder))
    return _tightest(shared), _tightest(own)


def _tightest(limits: list[_Limits]) -> _Limits:
    return _Limits(*map(min, zip(*limits, strict=True)))
