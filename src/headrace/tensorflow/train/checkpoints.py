"""`tf.train.Checkpoint`, for iterators and what counts beside them. Each is one JSON file."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError
from headrace._core.storage.urls import as_url, is_remote, without_file_scheme
from headrace._core.storage.whole_files import read_whole, write_whole
from headrace.tensorflow.errors import NotFoundError
from headrace.tensorflow.variables import Variable

_SUFFIX = ".json"
_LISTING = "checkpoint.json"  # A folder's checkpoints, the newest last.


def _write(path: str, content: Any) -> None:
    if not is_remote(path := without_file_scheme(path)):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    write_whole(path, json.dumps(content).encode())


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if not is_remote(path := without_file_scheme(path)):
            return os.remove(path)
        from headrace._core.storage import stores

        system, inner = stores.file_system(as_url(path))
        with stores.lock_of(system):
            system.rm_file(inner)


def _read(path: str, kind: type) -> Any:
    try:
        content = json.loads(read_whole(path))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, kind):
        raise CheckpointError(f"{path} is damaged, or is no checkpoint; restore an earlier one")
    return content


def _listed(directory: str) -> list[str]:
    try:
        names = _read(os.path.join(directory, _LISTING), list)
    except FileNotFoundError:
        return []
    return [os.path.join(directory, os.path.basename(str(name))) for name in names]


def _list(directory: str, paths: list[str]) -> None:
    _write(os.path.join(directory, _LISTING), list(map(os.path.basename, paths)))


def latest_checkpoint(checkpoint_dir: Any) -> str | None:
    paths = _listed(checks.path("checkpoint_dir", checkpoint_dir))
    return paths[-1] if paths else None


def _stateful(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Checkpoint):
        value = vars(value)
    if isinstance(value, Mapping | list | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _stateful(f"{name}/{key}", part)
    elif hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        yield name, value
    else:
        raise ValueError(
            f"{name[1:]} is a {type(value).__name__}, but a Checkpoint holds only iterators, "
            "Variables and random Generators; save a model with its own framework"
        )


class Status:
    """Tells whether a restore matched everything."""

    def __init__(self, unused: set[str], missing: set[str]) -> None:
        self._unused, self._missing = unused, missing

    def expect_partial(self) -> Status:
        return self

    def assert_existing_objects_matched(self) -> Status:
        if self._missing:
            raise AssertionError(f"the checkpoint has nothing for {sorted(self._missing)}")
        return self

    def assert_consumed(self) -> Status:
        if self._unused:
            raise AssertionError(f"nothing has taken {sorted(self._unused)} from the checkpoint")
        return self.assert_existing_objects_matched()


class Checkpoint:
    def __init__(self, **kwargs: Any) -> None:
        self.save_counter = Variable(np.int64(0))
        vars(self).update(kwargs)
        self._parts()

    def _parts(self) -> dict[str, Any]:
        return dict(_stateful("", self))

    def write(self, file_prefix: Any, options: Any = None) -> str:
        path = checks.path("file_prefix", file_prefix)
        _write(path + _SUFFIX, {name: part.state_dict() for name, part in self._parts().items()})
        return path

    def save(self, file_prefix: Any, options: Any = None) -> str:
        prefix = checks.path("file_prefix", file_prefix)
        path = self.write(f"{prefix}-{self.save_counter.assign_add(1)}")
        _list(os.path.dirname(path), [path])
        return path

    def restore(self, save_path: Any, options: Any = None) -> Status:
        parts = self._parts()
        if save_path is None:  # From `latest_checkpoint`, in a first run.
            return Status(set(), set(parts))
        try:
            saved = _read(checks.path("save_path", save_path) + _SUFFIX, dict)
        except FileNotFoundError as error:
            raise NotFoundError(error) from None
        for name, part in parts.items():
            if name in saved:
                part.load_state_dict(saved[name])
        return Status(saved.keys() - parts.keys(), parts.keys() - saved.keys())

    read = restore


class CheckpointManager:
    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None,
        *,
        checkpoint_name: str = "ckpt",
    ) -> None:
        self.checkpoint, self.directory = checkpoint, checks.path("directory", directory)
        self._most = None if max_to_keep is None else checks.size("max_to_keep", max_to_keep)
        self._prefix = os.path.join(self.directory, checkpoint_name)
        self.checkpoints = _listed(self.directory)

    @property
    def latest_checkpoint(self) -> str | None:
        return self.checkpoints[-1] if self.checkpoints else None

    def save(self, checkpoint_number: Any = None) -> str:
        count = self.checkpoint.save_counter.assign_add(1)
        number = int(count if checkpoint_number is None else checkpoint_number)
        path = self.checkpoint.write(f"{self._prefix}-{number}")
        paths = [*(earlier for earlier in self.checkpoints if earlier != path), path]
        self.checkpoints = paths[-(self._most or len(paths)) :]
        _list(self.directory, self.checkpoints)  # First, so that it never names a deleted one.
        for old in paths[: -len(self.checkpoints)]:
            _remove(old + _SUFFIX)
        return path

    def restore_or_initialize(self) -> str | None:
        self.checkpoint.restore(self.latest_checkpoint)
        return self.latest_checkpoint
