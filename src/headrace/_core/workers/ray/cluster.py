"""Finding a Ray cluster, or starting one that stays on this machine."""

import atexit
import contextlib
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unittest import mock

from headrace._core.data.extras import require
from headrace._core.data.host import host
from headrace._core.run.threads import POLL_SECONDS, Stop

ray: Any = require("ray", "ray")

_LOCAL_ENVIRONMENT = {
    # Despite its name, this works on Linux too. Ray then binds to loopback, and does not look for
    # its own address by connecting a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
}
_lock = threading.Lock()
_exit = Stop()
_waiting: set[int] = set()  # The threads that are inside `ray.get`.
_placed: Counter[str] = Counter()  # Actors, by node.
_joining: "_Joining | None" = None
_inherited = False  # This process is a fork of one that was connected.


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Ray processes that start inside neither listen nor call beyond this machine."""
    from ray._private import node, ray_constants

    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    settings = {**_LOCAL_ENVIRONMENT, "PYTHONPATH": search_path}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    # Ray has no option for these. Its API server asks three clouds' metadata services where it
    # runs, even with the dashboard and usage reports off; the autoscaler has nothing to scale.
    # If a later Ray renames them, this raises before anything starts.
    with (
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
        mock.patch.object(node.Node, "start_monitor", lambda *_, **__: None),
    ):
        os.environ.update(settings)
        try:
            yield
        finally:
            for name in settings.keys() - before.keys():
                os.environ.pop(name, None)
            os.environ.update(before)


def local_node_options() -> dict[str, Any]:
    """Accelerators are declared absent, since describing a TPU queries a metadata service."""
    from ray._private.accelerators import get_all_accelerator_resource_names

    others = {name: 0 for name in get_all_accelerator_resource_names() if name != "GPU"}
    return {"num_gpus": 0, "resources": others, "include_dashboard": False}


def _join(address: str | None) -> None:
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        with loopback_only():
            options = local_node_options()
            ray.init("local", num_cpus=host().cores, logging_level=logging.ERROR, **options)
    else:
        is_local = address.startswith(("127.", "localhost:", "[::1]:"))
        with loopback_only() if is_local else contextlib.nullcontext():
            ray.init(address, logging_level=logging.ERROR)


@atexit.register
def _stop_before_ray() -> None:
    """This runs before Ray's exit handler, which must find no thread still using Ray."""
    _exit.request()
    deadline = time.monotonic() + 1
    while _waiting and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS / 5)


def is_connected() -> bool:
    _exit.check()
    if _inherited:
        raise RuntimeError(
            "Ray cannot be used in a fork of a process that is connected to it; start processes "
            "with the 'spawn' method, or give the DataLoader num_workers=0"
        )
    return _joining is None and bool(ray.is_initialized())


def connect(stop: Stop | None = None, address: str | None = None) -> None:
    """Unless Ray is connected: join `address` or RAY_ADDRESS, or else start a local Ray."""
    global _joining
    with _lock:
        if is_connected():
            return
        if _joining is None:
            _joining = _Joining(address)
        joining = _joining
    while not joining.done.wait(POLL_SECONDS):
        if stop:
            stop.check()
    if joining.error:
        raise joining.error


def check_connected() -> None:
    """Any call of a Ray that was shut down would start a new one, with Ray's own defaults."""
    if not is_connected():
        raise RuntimeError("Ray was shut down while an iterator was using it; close it first")


class _Joining:
    """A call of `ray.init`, on a thread of its own so that those who wait for it can give up."""

    def __init__(self, address: str | None) -> None:
        self.done = threading.Event()
        self.error: BaseException | None = None
        threading.Thread(target=self._run, args=[address], name="ray-owner", daemon=True).start()

    def _run(self, address: str | None) -> None:
        global _joining
        try:
            _join(address)
        except BaseException as error:
            self.error = error
        with _lock:
            _joining = None
        self.done.set()
        if self.error is None:  # Linux ends Ray's processes with the thread that started them.
            threading.Event().wait()


def cluster_cpus() -> int:
    """The size of the cluster in use, or of the local one that `connect` would start."""
    if not is_connected() and not os.environ.get("RAY_ADDRESS"):
        return host().cores
    connect()
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


def next_node() -> Any:
    """Where the next actor is to run: nodes take turns, in proportion to their CPUs."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    cpus = {
        node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]
    }
    with _lock:
        # Ties fall differently in each process, or all ranks would begin with the same node.
        node = min(cpus, key=lambda node: ((_placed[node] + 1) / (cpus[node] or 1e-9), hash(node)))
        _placed[node] += 1
    return NodeAffinitySchedulingStrategy(node, soft=True)


def held_cpus() -> float:
    """The CPUs that Ray has reserved for this process, if it runs a task or an actor."""
    if not is_connected():
        return 0
    here = ray.get_runtime_context()
    is_worker = here.worker.mode == ray.WORKER_MODE
    return float(here.get_assigned_resources().get("CPU", 0)) if is_worker else 0


def result_of(reference: Any, stop: Stop, seconds: float = float("inf")) -> Any:
    """`ray.get` that heeds `stop`. After `seconds` it raises Ray's GetTimeoutError."""
    deadline = time.monotonic() + seconds
    while True:
        stop.check()
        try:
            _waiting.add(threading.get_ident())
            check_connected()
            return ray.get(reference, timeout=min(seconds, 4 * POLL_SECONDS))
        except ray.exceptions.GetTimeoutError:
            if time.monotonic() >= deadline:
                raise
        finally:
            _waiting.discard(threading.get_ident())


def _after_fork() -> None:
    global _inherited, _lock
    _inherited = _inherited or _joining is not None or bool(ray.is_initialized())
    _lock = threading.Lock()
    _waiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
