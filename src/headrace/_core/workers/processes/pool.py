"""executor="process": worker processes that last as long as their dataset."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import time
import weakref
from collections.abc import Sequence
from typing import ClassVar

from headrace._core.data.block import Block
from headrace._core.data.elements import Indices
from headrace._core.data.host import host
from headrace._core.run.threads import POLL_SECONDS, Stop, Stopped
from headrace._core.workers.calls import ATTEMPTS, Reply, Request, SentError, dump_function, gave_up
from headrace._core.workers.processes.channel import Channel, create_shared_memory
from headrace._core.workers.row_function import Partial, RowFunction

# A new interpreter: forking a process that has threads is not safe, and multiprocessing's spawn
# would run the user's script again.
_PROGRAM = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv[1]); "
    "from headrace._core.workers.processes.serve import serve; serve(*arguments)"
)
# How long a worker may go on after its iterator has closed. Most end their chunk, and are kept.
_GRACE_SECONDS = 0.3
_EXIT_SECONDS = 1.0


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted.
        return None


class _Worker:
    def __init__(self) -> None:
        shared = create_shared_memory()
        arguments = json.dumps([list(map(str, sys.path)), shared, os.getpid()])
        # With a worker on each core, the threads of numeric libraries would only compete.
        environment = {"OMP_NUM_THREADS": "1", **os.environ}
        try:
            self._process = process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=() if shared is None else [shared],
                env=environment,
                start_new_session=True,
            )
        except BaseException:
            if shared is not None:
                os.close(shared)
            raise
        assert process.stdin and process.stdout
        self._channel = Channel(process.stdout, process.stdin, shared)
        self._function: bytes | None = None

    def call(self, function: bytes, request: Request, stop: Stop) -> Reply | SentError:
        new_function = None if function is self._function else function
        self._channel.send((new_function, _working_folder(), request))
        self._await_reply(stop)
        body, arrays = self._channel.receive()
        reply: Reply | SentError = pickle.loads(body, buffers=arrays)
        self._function = function if isinstance(reply, Reply) else None
        return reply

    def _await_reply(self, stop: Stop) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._channel.wait(POLL_SECONDS):
            if not self.is_alive():  # A child of the function may hold the pipe open.
                raise EOFError
            if not stop.requested:
                deadline = time.monotonic() + _GRACE_SECONDS
            elif time.monotonic() > deadline:
                raise Stopped

    def await_exit(self) -> None:
        """An interpreter closes its pipes before it exits, and a kill would hide its status."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> str:
        """End the process, and say how it ended."""
        self._process.kill()
        status = self._process.wait()
        self._channel.close()
        return f"signal {-status}" if status < 0 else f"exit status {status}"


def _kill_all(workers: set[_Worker], owner: int) -> None:
    while workers and os.getpid() == owner:
        workers.pop().kill()


class Processes:
    """The workers of one `map`. They start when they are first needed."""

    name: ClassVar[str] = "process"
    chunk_seconds: ClassVar[float] = 0.1

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._workers: set[_Worker] = set()
        self._pid = os.getpid()
        self._pickled = b""
        weakref.finalize(self, _kill_all, self._workers, self._pid)

    def concurrency(self, wanted: int | None) -> int:
        return min(wanted or host().cores, max(16, 4 * host().cores))

    def bind(self, function: RowFunction) -> "_Call":
        """The function is pickled now, so each epoch sees the values that it refers to then."""
        if self._pid != os.getpid():  # After a fork, the workers are the parent's.
            self.__init__()  # type: ignore[misc]
        if (pickled := dump_function(function, "process")) != self._pickled:
            self._pickled = pickled
        return _Call(self, self._pickled, function.operator)

    def lease(self) -> _Worker:
        while True:
            try:
                worker = self._idle.pop()
            except IndexError:
                self._workers.add(worker := _Worker())
                return worker
            if worker.is_alive():
                return worker
            self.drop(worker)

    def give_back(self, worker: _Worker) -> None:
        self._idle.append(worker)

    def drop(self, worker: _Worker) -> str:
        self._workers.discard(worker)
        return worker.kill()


class _Call:
    """Acts as `RowFunction.until_full`. Each call waits for one worker, so a thread drives each."""

    def __init__(self, processes: Processes, function: bytes, operator: str) -> None:
        self._processes, self._function, self._operator = processes, function, operator

    def __call__(
        self, block: Block, positions: Sequence[int] | Indices, stop: Stop
    ) -> Block | Partial:
        request, ending = Request.of(block, positions), ""
        for _ in range(ATTEMPTS):
            stop.check()
            worker = self._processes.lease()
            try:
                reply = worker.call(self._function, request, stop)
            except (EOFError, OSError):
                worker.await_exit()
                ending = self._processes.drop(worker)
                continue
            except BaseException:  # It may be stuck, or half way through a message.
                self._processes.drop(worker)
                raise
            self._processes.give_back(worker)
            if isinstance(reply, SentError):
                raise reply.exception()
            return reply.block(block)
        raise gave_up(self._operator, positions, ending)
