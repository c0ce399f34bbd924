"""executor="process": a worker process, as its parent sees it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from headrace._core.run.global_generators import Drawn
from headrace._core.workers.cargo import Cargo
from headrace._core.workers.crew import Died, Worker
from headrace._core.workers.processes import heap
from headrace._core.workers.processes.channel import Channel
from headrace._core.workers.serving import opened, packed

# A new interpreter: forking a process that has threads is not safe, and multiprocessing's spawn
# would run the user's script again.
_PROGRAM = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv[1]); "
    "from headrace._core.workers.processes.serve import serve; serve(*arguments)"
)
_EXIT_SECONDS = 1.0


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted.
        return None


class ProcessWorker(Worker):
    executor = "process"

    def __init__(self) -> None:
        super().__init__()
        ours, theirs = socket.socketpair()
        arguments = json.dumps([list(map(str, sys.path)), theirs.fileno(), os.getpid()])
        # With a worker on each core, the threads of numeric libraries would only compete.
        environment = {"OMP_NUM_THREADS": "1", **heap.ENVIRONMENT, **os.environ}
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )
            on_failure.pop_all()
        self._channel = Channel(ours)
        self._cargo: Cargo | None = None
        self._told: Drawn | None = None
        self._place: Any = None

    def _tell(self, note: Any, parts: Sequence[Any] = (), file: int | None = None) -> None:
        """Ctrl-C may leave half a message behind, and then the worker is of no more use."""
        was_broken, self.is_broken = self.is_broken, True
        try:
            self._channel.send(note, parts, file)
        except ConnectionError:  # Whoever waits for an answer finds it dead.
            return
        self.is_broken = was_broken

    def load(self, cargo: Cargo, drawn: Drawn | None) -> None:
        if (place := ("place", list(map(str, sys.path)), _working_folder())) != self._place:
            self._tell(place)
        if cargo is not self._cargo or drawn != self._told:
            hold, parts = cargo.hold, [cargo.body, *cargo.arrays]
            self._tell(("job", hold and hold.sizes, drawn), parts, hold.fd if hold else None)
        self._place, self._cargo, self._told = place, cargo, drawn

    def _send(self, request: Any, group: int) -> None:
        self._tell(("request", group), packed(request))

    def cancel(self, group: int) -> None:
        self._tell(("cancel", group))

    def _has_answer(self, seconds: float) -> bool:
        if self._channel.wait(seconds):
            return True
        if not self.is_alive():  # A child of the user's function may hold the socket open.
            raise Died(self.kill())
        return False

    def _receive(self) -> Any:
        try:
            return opened(self._channel.receive().parts)
        except (EOFError, ConnectionError):
            # An interpreter closes its socket before it exits, and a kill would hide its status.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            raise Died(self.kill()) from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> str:
        self.is_broken = True
        self._process.kill()
        status = self._process.wait()
        self._channel.close()
        if self._process.stdin:
            self._process.stdin.close()
        return f"signal {-status}" if status < 0 else f"exit status {status}"
