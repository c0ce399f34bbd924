"""`tf.io.gfile`, for local paths and for the URLs that headrace reads."""

import contextlib
import errno
import functools
import io
import os
import posixpath
import shutil
from collections.abc import Iterator
from typing import Any, NamedTuple

import fsspec

from headrace._core.storage import outputs, paths, urls
from headrace.tensorflow import errors
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.tensor import Function
from headrace.tensorflow.wrapping import unwrap

_ERRORS = {
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError,
    IsADirectoryError: errors.FailedPreconditionError,
    NotADirectoryError: errors.FailedPreconditionError,
}


def with_tensorflows_errors(function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                raise errors.FailedPreconditionError(error) from error
            if type(error) in _ERRORS:
                raise _ERRORS[type(error)](error) from error
            raise

    return call


def _text(path: Any) -> str:
    return urls.without_file_scheme(os.fsdecode(unwrap(path)))


def _at(path: Any) -> tuple[Any, str]:
    """fsspec's file system, and the path within it."""
    if not urls.is_remote(text := _text(path)):
        return fsspec.filesystem("file"), os.path.join(os.getcwd(), text)
    from headrace._core.storage import stores

    system, inner = stores.file_system(urls.as_url(text))
    system.invalidate_cache()  # Other machines write too.
    return system, inner


class GFile(io.IOBase):
    """A file that is opened at its first use. Text is UTF-8, and sizes and places count bytes."""

    _file: Any = None
    _output: outputs.Output | None = None

    def __init__(self, name: Any, mode: str = "r") -> None:
        if mode.replace("b", "") not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError(
                f"mode must be such as 'r', 'wb' or 'a', got {mode!r}"
            )
        self.name, self.mode = name, mode

    def readable(self) -> bool:
        return self.mode[0] == "r"

    def writable(self) -> bool:
        return not self.readable()

    def seekable(self) -> bool:
        return True

    @with_tensorflows_errors
    def _opened(self, to_read: bool) -> Any:
        if self.readable() != to_read:
            action = "reading" if to_read else "writing"
            raise errors.PermissionDeniedError(f"the file is not open for {action}")
        if self._file is None:
            path = _text(self.name)
            if not urls.is_remote(path):
                self._file = open(path, self.mode[0] + "b")  # noqa: SIM115
            elif to_read:
                self._file = io.BufferedReader(paths.open_file(path))
            else:
                self._output = outputs.create_file(path)
                self._file = self._output.file
                if self.mode[0] == "a" and exists(path):
                    with GFile(path, "rb") as earlier:
                        shutil.copyfileobj(earlier, self._file)
        return self._file

    def _given(self, data: bytes) -> Any:
        return data if "b" in self.mode else data.decode()

    def read(self, n: int | None = -1) -> Any:
        return self._given(self._opened(True).read(n))

    def readinto(self, buffer: Any) -> Any:
        return self._opened(True).readinto(buffer)

    def readline(self, size: int | None = -1) -> Any:
        """Lines of text lose their carriage returns, as in TensorFlow."""
        line = self._opened(True).readline(size)
        return self._given(line if "b" in self.mode else line.replace(b"\r", b""))

    def write(self, file_content: Any) -> Any:
        is_text = isinstance(file_content, str)
        return self._opened(False).write(file_content.encode() if is_text else file_content)

    def seek(self, offset: int = 0, whence: int = 0) -> Any:
        return self._opened(True).seek(offset, whence)

    def tell(self) -> Any:
        return self._opened(self.readable()).tell()

    def size(self) -> int:
        return stat(self.name).length  # type: ignore[no-any-return]

    def flush(self) -> None:
        if self._output:
            self._output.publish()
        elif self._file:
            self._file.flush()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(vars(self).update, _file=None, _output=None)
            if self._file:
                stack.callback((self._output or self._file).close)
            super().close()


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


@with_tensorflows_errors
def stat(path: Any) -> FileStatistics:
    system, inner = _at(path)
    info, changed = system.info(inner), 0.0
    with contextlib.suppress(NotImplementedError, OSError):  # A store's folder has no time.
        changed = system.modified(inner).timestamp()
    return FileStatistics(info["size"], int(changed * 1e9), isdir(path))


def exists(path: Any) -> bool:
    if not urls.is_remote(text := _text(path)):
        return os.path.exists(text)
    system, inner = _at(path)
    try:  # fsspec's own `exists` would take an outage for a missing file.
        system.info(inner)
    except FileNotFoundError:
        return False
    return True


def isdir(path: Any) -> bool:
    system, inner = _at(path)
    return bool(system.isdir(inner))


@with_tensorflows_errors
def listdir(path: Any) -> list[str]:
    if not isdir(path):
        raise errors.NotFoundError(f"there is no folder {urls.without_secrets(_text(path))}")
    system, inner = _at(path)
    names = (name.rstrip("/") for name in system.ls(inner, detail=False))
    return sorted(posixpath.basename(name) for name in names if name != inner.rstrip("/"))


def glob(pattern: Any) -> list[str]:
    """Each `*` stays within one name, and also matches a name that begins with a dot."""
    import glob as patterns

    if isinstance(pattern, list | tuple):
        return [path for one in pattern for path in glob(one)]
    if not urls.is_remote(text := _text(pattern)):
        return sorted(patterns.glob(text.rstrip("/") or text, include_hidden=True))
    system, inner = _at(text)
    start = text.rstrip("/").removesuffix(inner.lstrip("/"))
    return sorted(start + path.lstrip("/") for path in system.glob(inner.replace("**", "*")))


def walk(
    top: Any, topdown: bool = True, onerror: Any = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    try:
        names = listdir(top := _text(top))
    except errors.NotFoundError as error:
        if onerror:
            onerror(error)
        return
    kinds = {name: isdir(join(top, name)) for name in names}
    here = top, [name for name in names if kinds[name]], [name for name in names if not kinds[name]]
    if topdown:
        yield here
    for folder in here[1]:
        yield from walk(join(top, folder), topdown, onerror)
    if not topdown:
        yield here


def join(path: Any, *paths: Any) -> str:
    first = os.fsdecode(path)
    return (posixpath if urls.is_remote(first) else os.path).join(first, *map(os.fsdecode, paths))  # type: ignore[no-any-return]


@with_tensorflows_errors
def makedirs(path: Any) -> None:
    system, inner = _at(path)
    system.makedirs(inner, exist_ok=True)


@with_tensorflows_errors
def mkdir(path: Any) -> None:
    system, inner = _at(path)
    with contextlib.suppress(FileExistsError):
        system.mkdir(inner, create_parents=False)


@with_tensorflows_errors
def remove(path: Any) -> None:
    system, inner = _at(path)
    system.rm_file(inner)


@with_tensorflows_errors
def rmtree(path: Any) -> None:
    # Name by name: fsspec's `rm` would take a path for a pattern.
    if not urls.is_remote(text := _text(path)):
        return (shutil.rmtree if os.path.isdir(text) and not os.path.islink(text) else os.remove)(
            text
        )
    stat(path)
    system, inner = _at(path)
    for name in system.find(inner):
        system.rm_file(name)
    for name in sorted(system.find(inner, withdirs=True), reverse=True):
        if "/" in name.strip("/"):  # Never a bucket. Most stores have no empty folders anyway.
            with contextlib.suppress(FileNotFoundError):
                system.rmdir(name)


def _check_free(dst: Any, overwrite: bool) -> None:
    if not overwrite and exists(dst):
        raise errors.AlreadyExistsError(
            f"{urls.without_secrets(_text(dst))} exists; pass overwrite=True"
        )


@with_tensorflows_errors
def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    _check_free(dst, overwrite)
    with GFile(src, "rb") as source:
        source.tell()  # A missing file is refused before another is made.
        with contextlib.closing(outputs.create_file(_text(dst))) as output:
            shutil.copyfileobj(source, output.file)
            output.publish()


@with_tensorflows_errors
def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    _check_free(dst, overwrite)
    if not urls.is_remote(_text(src) + _text(dst)):
        return os.replace(_text(src), _text(dst))
    if _text(src) == _text(dst):
        return
    if not isdir(src):
        copy(src, dst, overwrite)
        return remove(src)  # type: ignore[no-any-return]
    makedirs(dst)
    for name in listdir(src):
        rename(join(src, name), join(dst, name), overwrite)
    if exists(src):
        rmtree(src)


__getattr__ = out_of_scope(__name__)
