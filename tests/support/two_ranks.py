"""Training runs on two real processes, which talk over loopback only.

A program imports its frameworks once, and forks every run from that, since imports take longest.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and the interface lo")

_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "1",  # Never used: the ranks meet in a file, where a server would listen to all.
    "ACCELERATE_USE_CPU": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ENABLE_ORBAX_PROMETHEUS_TELEMETRY": "false",
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
}
_log = None  # In a rank: the file of its notes.


def results_of(program, folder, **environment):
    """Run a program of tests/support in `folder`, and return what it gave to `report`."""
    command = [sys.executable, "-m", f"support.{program}"]
    environment = {**os.environ, **_ENVIRONMENT, **environment}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads((folder / "results.json").read_text())


def report(results):
    Path("results.json").write_text(json.dumps(results))


def note(key, value):
    """Append to this rank's list `key`. It survives a kill."""
    with open(_log, "a") as file:
        file.write(json.dumps([key, value]) + "\n")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def launch(function, *arguments, join, ranks=2, killed=False):
    """Call `function(rank, ranks, *arguments)` in each rank, and return each one's notes."""
    global _log
    folder, children = Path(tempfile.mkdtemp(dir=".")).absolute(), []
    for rank in range(ranks):
        if child := os.fork():
            children.append(child)
            continue
        try:
            _log = folder / str(rank)
            join(rank, ranks, folder)
            function(rank, ranks, *arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    codes = _wait(children)
    assert -signal.SIGKILL in codes if killed else not any(codes), (function, arguments, codes)
    return [_notes(folder / str(rank)) for rank in range(ranks)]


def _wait(children):
    """As a job's launcher does, end the other ranks once one has failed."""
    codes, deadline = [], time.monotonic() + 150
    while children and time.monotonic() < deadline:
        time.sleep(0.02)
        for child in list(children):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                children.remove(child)
                codes.append(os.waitstatus_to_exitcode(status))
                deadline = min(deadline, time.monotonic() + 5) if status else deadline
    for child in children:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        codes.append("hung")
    return codes


def _notes(path):
    notes = {}
    for key, value in map(json.loads, path.read_text().splitlines()):
        notes.setdefault(key, []).append(value)
    return notes


def join_torch(rank, ranks, folder):
    import torch.distributed

    if ranks > 1:
        sizes = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
        os.environ.update(sizes, RANK=str(rank), LOCAL_RANK=str(rank))
        meeting = (folder / "meeting").as_uri()
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)


def join_jax(rank, ranks, folder):
    import functools
    import socket

    import jax
    from jax._src.lib import _jax

    if ranks == 1:
        return
    # JAX has no option for this, and would listen on the address of the host's name.
    collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = collectives
    if rank == 0:
        with socket.create_server(("127.0.0.1", 0)) as free:
            (folder / "draft").write_text(f"127.0.0.1:{free.getsockname()[1]}")
        (folder / "draft").rename(folder / "address")
    while not (folder / "address").exists():
        time.sleep(0.01)
    address = (folder / "address").read_text()
    jax.distributed.initialize(
        address,
        ranks,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
