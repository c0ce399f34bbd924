"""Running requests side by side, and trying those that fail again."""

import asyncio
import concurrent.futures
import contextlib
import errno
import os
import random
import re
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from headrace._core.data.errors import DataError, TransferError
from headrace._core.plan.options import Options
from headrace._core.run.threads import POLL_SECONDS, start_thread
from headrace._core.storage.running import RUNNING
from headrace._core.storage.urls import Url, without_secrets

T = TypeVar("T")

MOST_REQUESTS = 64  # In flight, in one process.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.1, 10.0
LONGEST_ASKED_SECONDS = 900  # A server that asks for a longer wait counts as down.
_jitter = random.SystemRandom()  # It differs among ranks, and uses up nobody's seeded draws.
_slots: weakref.WeakKeyDictionary[Any, asyncio.Semaphore] = weakref.WeakKeyDictionary()


class Refused(TransferError, PermissionError):
    """The server will not give the file to these credentials."""


class Status(Exception):
    """An answer that does not hold the file."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers


def _causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error is not None and error not in found:
        found.append(error)
        error = error.__cause__
    return found


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp, botocore, gcsfs, Azure, requests or httpx."""
    if isinstance(error, Status):
        return error.status
    if type(error) is OSError and str(error).startswith("Forbidden: "):
        return 403  # All that gcsfs leaves of it.
    causes = _causes(error)
    if any(type(cause).__module__ == "aiohttp.http_exceptions" for cause in causes):
        return None  # aiohttp gives a broken answer the status 400.
    for cause in causes:
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None) or getattr(cause, "status", None)
        status = status or getattr(cause, "code", None)
        if isinstance(status, int) and 400 <= status < 600:
            return status
    return None


def _asked_wait(error: Exception) -> float:
    """The seconds in `Retry-After`, or those until the window of the Hub's `RateLimit` ends."""
    headers: dict[str, str] = {}
    for cause in _causes(error):
        response = getattr(cause, "response", cause)
        if isinstance(response, dict):
            found = response.get("ResponseMetadata", {}).get("HTTPHeaders")
        else:
            found = getattr(response, "headers", None)
        headers |= {key.lower(): value for key, value in (found or {}).items()}
    if (after := headers.get("retry-after", "").strip()).isdecimal():
        return float(after)
    with contextlib.suppress(ValueError, OverflowError):
        return parsedate_to_datetime(after).timestamp() - time.time()
    window = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit", ""))
    return float(window[1]) if window else 0


def _is_missing(error: Exception) -> bool:
    """fsspec calls an HTTP file missing whatever went wrong, but keeps that as the cause."""
    root = _causes(error)[-1]
    is_plain = isinstance(error, FileNotFoundError) and isinstance(
        root, FileNotFoundError | LookupError | StopIteration
    )
    return is_plain or _ftp_code(error) == "550"


def _ftp_code(error: Exception) -> str:
    root = _causes(error)[-1]
    return str(root)[:3] if type(root).__module__ == "ftplib" else ""


def _judged(url: Url, error: Exception) -> tuple[Exception, bool]:
    """The error to raise in place of a client's, and whether trying again may help.

    The client's own is never chained, since it may quote the request with its credentials.
    """
    status, kind = status_of(error), type(error).__name__
    cause = f"HTTP {status}" if status else kind
    if not status or isinstance(getattr(error.__cause__, "response", None), dict):
        text = str(error).replace(url.address, url)
        cause += f": {without_secrets(text)[:300]}" * bool(text)
    if status in (404, 410) or (not status and _is_missing(error)):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(url)), False
    if isinstance(error, IsADirectoryError):
        return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(url)), False
    lacks_login = "Credentials" in kind or _ftp_code(error) == "530"
    if status in (401, 403) or isinstance(error, PermissionError) or lacks_login:
        message = f"access was refused ({cause}); check the credentials and storage_options"
        return Refused(errno.EACCES, message, str(url)), False
    if not status and isinstance(error, ValueError | TypeError | NotImplementedError):
        return ValueError(f"{url} cannot be used ({cause}); check it and storage_options"), False
    is_final = status and status < 500 and status not in (202, 408, 429)  # 202: not ready yet.
    if is_final and not isinstance(error, TimeoutError):
        message = f"the request was rejected ({cause}); check the URL and storage_options"
        return TransferError(errno.EINVAL, message, str(url)), False
    message = f"the transfer failed ({cause}); try again when the server is back"
    return TransferError(errno.EIO, message, str(url)), True


class Attempts:
    """The tries at one transfer, under the options of the iterator that asked for it."""

    def __init__(self, url: Url) -> None:
        context = RUNNING.get()
        options = context.options if context else Options()
        self._url, self._retries, self.timeout = url, options.retries, options.timeout
        self.failures = 0  # In a row: whoever makes progress sets it back.

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        slots = _slots.get(loop) or _slots.setdefault(loop, asyncio.Semaphore(MOST_REQUESTS))
        while True:
            try:
                async with slots:
                    return await attempt()
            except (DataError, ImportError, MemoryError):
                raise
            except Exception as error:
                failure, may_pass = _judged(self._url, error)
                asked = _asked_wait(error)
            if not may_pass or self.failures >= self._retries or asked > LONGEST_ASKED_SECONDS:
                raise failure
            seconds = min(FIRST_WAIT_SECONDS * 2 ** min(self.failures, 30), LONGEST_WAIT_SECONDS)
            self.failures += 1
            await asyncio.sleep(max(asked, 0) + seconds * _jitter.uniform(0.7, 1.3))


def start(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    """Run `work` on fsspec's event loop, with the caller's context variables."""
    import fsspec.asyn

    return asyncio.run_coroutine_threadsafe(work, fsspec.asyn.get_loop())


def wait(future: concurrent.futures.Future[T]) -> T:
    """Its result. Closing the iterator, or Ctrl-C, ends the wait and the work."""
    context = RUNNING.get()
    try:
        while not (future.done() or concurrent.futures.wait([future], POLL_SECONDS).done):
            if context:
                context.stop.check()
    except BaseException:
        future.cancel()
        raise
    return future.result()


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, a call that hangs cannot keep the interpreter from exiting."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    start_thread("transfer", run)
    return await asyncio.wrap_future(future)


def retried(url: Url, work: Callable[[], T]) -> T:
    """Call a blocking function of a file system until it succeeds."""
    return wait(start(Attempts(url).run(lambda: in_thread(work))))
