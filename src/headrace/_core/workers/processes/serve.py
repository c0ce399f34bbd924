"""The program of a worker process."""

import os
import pickle
import signal
import sys
import threading
import time
from typing import Any

from headrace._core.workers.calls import Reply, Request, SentError
from headrace._core.workers.processes.channel import Channel


def _exit_with(parent: int) -> None:
    """The pipe closes when the parent dies, but a busy function would not notice."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve(shared: int | None, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), shared)
    # The function must not read or write the pipes, so what it prints goes to standard error.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    function: Any = None
    try:
        while True:
            body, arrays = channel.receive()
            try:
                new_function, folder, request = pickle.loads(body, buffers=arrays)
                del arrays
                if folder is not None:
                    os.chdir(folder)
                function = function if new_function is None else pickle.loads(new_function)
                reply = request.run(function)
            except Exception as error:  # Not of one row, such as a module that is missing here.
                channel.send(SentError.of(error))
            else:
                _send(channel, reply, request, function.operator)
    except (EOFError, BrokenPipeError):
        return


def _send(channel: Channel, reply: Reply, request: Request, operator: str) -> None:
    try:
        channel.send(reply)
    except BrokenPipeError:
        raise
    except Exception:
        channel.send(reply.without_unpicklable(request, operator))
