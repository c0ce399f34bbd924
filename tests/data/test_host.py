import os
import sys

import pytest

from headrace._core.data import host as probing
from headrace._core.data.host import host
from headrace._core.plan.options import Options
from headrace._core.run.context import Context

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

GIB = 1 << 30
EIGHT_RANKS = {
    "torchrun": {"LOCAL_WORLD_SIZE": "8", "WORLD_SIZE": "64"},
    "torchrun under srun": {"LOCAL_WORLD_SIZE": "8", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"},
    "srun": {"SLURM_STEP_TASKS_PER_NODE": "2(x3),8,4", "SLURM_NODEID": "3"},
    "Open MPI": {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"},
    "MPICH": {"MPI_LOCALNRANKS": "8"},
    "Lightning": {"WORLD_SIZE": "8", "MASTER_ADDR": "127.0.0.1"},
    "Lightning on two": {"WORLD_SIZE": "16", "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"},
    "JAX": {"JAX_NUM_PROCESSES": "8", "JAX_COORDINATOR_ADDRESS": "localhost:1234"},
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Describes a machine with 64 cores and 64 GiB."""

    def describe(variables, own_cores=64, parents_cores=64, groups="0::/", files=None):
        (tmp_path / "groups").write_text(groups)
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(probing, "_MEMBERSHIPS", str(tmp_path / "groups"))
        monkeypatch.setattr(probing, "_CGROUPS", str(tmp_path))
        monkeypatch.setattr(os, "environ", dict(variables))
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": GIB}.get)
        monkeypatch.setattr(
            os, "sched_getaffinity", lambda pid: range(parents_cores if pid else own_cores)
        )
        probing._group_limits.cache_clear()
        return host()

    yield describe
    probing._group_limits.cache_clear()


@pytest.mark.parametrize("launcher", EIGHT_RANKS)
def test_eight_ranks_take_an_eighth_each(machine, launcher):
    assert machine(EIGHT_RANKS[launcher]) == (8, 8 * GIB)
    assert Context.start(Options(), {}).budget.limit == 4 * GIB


@pytest.mark.parametrize("value", ["", "0", "-2", "many", "1"])
def test_a_lone_process_takes_all(machine, value):
    # sbatch sets the second even for a script that starts no tasks.
    assert machine({"LOCAL_WORLD_SIZE": value, "SLURM_TASKS_PER_NODE": "8"}) == (64, 64 * GIB)


@pytest.mark.parametrize(
    ("launcher", "own", "parents", "cores"),
    [
        ("torchrun", 8, 64, 8),
        ("torchrun", 32, 64, 8),  # Pinned to a socket, with three others.
        ("torchrun", 16, 16, 2),  # All were confined together.
        ("torchrun", 2, 2, 1),
        ("Open MPI", 8, 8, 8),  # Through a shell script.
        ("srun", 4, 64, 4),
    ],
)
def test_pinned_cores_are_not_divided_again(machine, launcher, own, parents, cores):
    assert machine(EIGHT_RANKS[launcher], own, parents).cores == cores


def test_control_groups_of_version_2(machine):
    files = {
        "pod/cpu.max": "1600000 100000",
        "pod/memory.max": 16 * GIB,
        "pod/box/cpu.max": "max 100000",
        "pod/box/memory.max": "max",
    }
    assert machine({}, groups="0::/pod/box", files=files) == (16, 16 * GIB)
    assert machine(EIGHT_RANKS["torchrun"], groups="0::/pod/box") == (2, 2 * GIB)


def test_control_groups_of_version_1(machine):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/box/cpu.cfs_quota_us": 250000,
        "cpu,cpuacct/box/cpu.cfs_period_us": 100000,
        "memory/box/memory.limit_in_bytes": GIB,
    }
    assert machine({}, groups="2:cpu,cpuacct:/box\n1:memory:/box", files=files) == (3, GIB)


def test_the_limits_of_one_slurm_task_are_its_own(machine):
    files = {
        "step_0/cpuset.cpus.effective": "0-15,32-47",
        "step_0/task_3/cpuset.cpus.effective": "12-15",
        "step_0/task_3/memory.max": 2 * GIB,
    }
    found = machine(EIGHT_RANKS["srun"], 4, groups="0::/step_0/task_3", files=files)
    assert found == (4, 2 * GIB)
