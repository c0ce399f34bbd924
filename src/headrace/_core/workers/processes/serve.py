"""The program of a worker process."""

import fcntl
import os
import queue
import signal
import socket
import sys
import threading

from headrace._core.run.threads import Stop
from headrace._core.workers import shared_memory
from headrace._core.workers.processes import heap
from headrace._core.workers.processes.channel import Channel, Message
from headrace._core.workers.serving import Server

_PARENT_CHECK_SECONDS = 0.2


def _die_with_parent() -> None:
    """Standard input is a pipe from the parent. The signal that its closing raises ends this
    process, even inside a function that never releases the GIL.
    """
    lifeline = os.dup(0)
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _listen(
    channel: Channel, server: Server, inbox: "queue.SimpleQueue[tuple[Message, Stop]]", parent: int
) -> None:
    """On a thread of its own, so that the parent never waits to send, and can cancel."""
    try:
        while os.getppid() == parent:  # A fork of the parent may hold the pipe open.
            if channel.wait(_PARENT_CHECK_SECONDS):
                message = channel.receive()
                if message.note[0] == "cancel":
                    server.cancel(message.note[1])
                else:
                    is_request = message.note[0] == "request"
                    inbox.put((message, server.stop_of(message.note[1]) if is_request else Stop()))
                del message
    finally:
        os._exit(1)


def _load(server: Server, message: Message) -> None:
    body, *arrays = message.parts
    if message.file is not None:
        memory = shared_memory.mapped(message.file, private=True)
        arrays = shared_memory.cut(memory, message.note[1])
        os.close(message.file)
    server.load(body, arrays, message.note[2])


def serve(connection: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    _die_with_parent()
    os.set_inheritable(connection, False)
    os.dup2(2, 1)  # The parent's output may be data, which prints from here would break up.
    sys.stdout = sys.stderr
    channel, server = Channel(socket.socket(fileno=connection)), Server()
    inbox: queue.SimpleQueue[tuple[Message, Stop]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[channel, server, inbox, parent], daemon=True).start()
    while True:
        try:
            message, stop = inbox.get(timeout=heap.IDLE_SECONDS)
        except queue.Empty:
            heap.release()
            message, stop = inbox.get()
        if message.note[0] == "place":
            _, sys.path[:], folder = message.note
            if folder and os.path.isdir(folder):
                os.chdir(folder)
        elif message.note[0] == "job":
            _load(server, message)
        else:
            answer = server.answer(message.parts, stop)
            try:
                channel.send(None, answer)
            except ConnectionError:
                return
            del answer
