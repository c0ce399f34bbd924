"""Calls to the array_record library, which does not survive a fork.

Its cleaning thread waits on a condition that lies on its stack. A forked child gives that stack to
its next thread, and the library then crashes. So such a child, a DataLoader's worker for one, has
its calls made by a new process. That runs this file, which therefore imports nothing of headrace.
"""

import contextlib
import importlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

MODULE = "array_record.python.array_record_module"
# The library's threads would read far ahead of a shuffle's positions.
_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"


class _Records:
    """One file. The library's errors are RuntimeErrors."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._reader: Any = None

    def _opened(self) -> Any:
        if self._reader is None:
            reader = importlib.import_module(MODULE).ArrayRecordReader(
                self._path, _OPTIONS, file_reader_buffer_size=1 << 15
            )
            if not reader.ok():
                reader.close()  # Only this gives the reason.
                raise RuntimeError("it cannot be opened")
            self._reader = reader
        return self._reader

    def count(self) -> int | str:
        try:
            return int(self._opened().num_records())
        except RuntimeError as error:
            return str(error)

    def read(self, numbers: Sequence[int], most_bytes: int) -> list[bytes | str]:
        found: list[bytes | str] = []
        size = 0
        for number in numbers:
            try:
                reader = self._opened()
                reader.seek(number)
                found.append(reader.read())
            except (RuntimeError, IndexError) as error:
                self.close()  # It would fail from now on.
                found.append(str(error))
            size += len(found[-1]) + 64
            if size >= most_bytes:
                break
        return found

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            with contextlib.suppress(RuntimeError):
                reader.close()


class _Proxy:
    """The process that reads for a forked child. It ends when its input does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        # Sent with the next call, since the collector may close a file in the middle of one.
        self.closed: deque[int] = deque()

    def call(self, *request: Any) -> Any:
        with self._lock:
            # It is put back only after a whole exchange, so an interrupt leaves no stale answer.
            process, self._process = self._process or self._start(), None
            assert process.stdin is not None and process.stdout is not None
            closed = [self.closed.popleft() for _ in range(len(self.closed))]
            try:
                pickle.dump((closed, *request), process.stdin)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except BaseException as error:
                process.kill()
                process.communicate()
                if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                    raise RuntimeError(
                        "the process that reads ArrayRecord files after a fork has died; start "
                        "workers with 'spawn' to do without it"
                    ) from error
                raise
            self._process = process
            return answer

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Out of the reach of Ctrl-C.
        )


_proxies: list[_Proxy] = []  # The last is this process's own. Those before are its ancestors'.
_keys = itertools.count()


def _after_fork() -> None:
    if MODULE in sys.modules:
        _proxies.append(_Proxy())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Records:
    """One file, wherever it is safe to read it. A `str` in place of a result says what failed."""

    def __init__(self, path: str) -> None:
        self._name = next(_keys), os.path.abspath(path)
        self._here = _Records(path)

    def count(self) -> int | str:
        return _proxies[-1].call(*self._name, "count") if _proxies else self._here.count()

    def read(self, numbers: Sequence[int], most_bytes: int) -> list[bytes | str]:
        """The records with these numbers, until they take `most_bytes`."""
        if not _proxies:
            return self._here.read(numbers, most_bytes)
        return list(_proxies[-1].call(*self._name, "read", numbers, most_bytes))

    def close(self) -> None:
        if _proxies:
            _proxies[-1].closed.append(self._name[0])
        else:
            self._here.close()


def _serve() -> None:
    files: dict[int, _Records] = {}
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever else is printed must not get among them.
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            closed, key, path, method, *arguments = pickle.load(sys.stdin.buffer)
            for done in files.keys() & closed:
                files.pop(done).close()
            file = files.setdefault(key, _Records(path))
            pickle.dump(getattr(file, method)(*arguments), answers)
            answers.flush()
    os._exit(0)  # Nobody is left to flush an answer to.


if __name__ == "__main__":
    _serve()
