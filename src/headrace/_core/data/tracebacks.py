"""Tracebacks that read the same, but keep no variables alive."""

import functools
from collections.abc import Generator
from types import FrameType, FunctionType, TracebackType


def _idle() -> Generator[None, None, None]:
    yield


@functools.lru_cache(1024)
def _empty_frame(filename: str, name: str, first_line: int) -> FrameType:
    """That of a generator that never starts, since any other frame refers to its callers'."""
    code = _idle.__code__.replace(co_filename=filename, co_name=name, co_firstlineno=first_line)
    frame: FrameType = FunctionType(code, {})().gi_frame
    return frame


def _without_variables(traceback: TracebackType | None) -> TracebackType | None:
    places = []
    while traceback is not None:
        places.append((traceback.tb_frame.f_code, traceback.tb_lineno))
        traceback = traceback.tb_next
    for code, line in reversed(places):
        frame = _empty_frame(code.co_filename, code.co_name, code.co_firstlineno)
        traceback = TracebackType(traceback, frame, -1, line or code.co_firstlineno)
    return traceback


def drop_frames(error: BaseException) -> None:
    """For an error that is to wait in a buffer. Its causes lose their frames too."""
    waiting, seen = [error], set()
    while waiting:
        if id(error := waiting.pop()) in seen:
            continue
        seen.add(id(error))
        BaseException.with_traceback(error, _without_variables(error.__traceback__))
        waiting += [cause for cause in (error.__cause__, error.__context__) if cause is not None]
        if isinstance(error, BaseExceptionGroup):
            waiting += error.exceptions
