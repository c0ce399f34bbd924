"""The folder of a saved dataset, and the JSON file that describes it."""

import contextlib
import json
import os
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from headrace._core.data import nest, serialize
from headrace._core.data.errors import DataError
from headrace._core.saving.fields import Field
from headrace._core.storage import urls
from headrace._core.storage.whole_files import read_whole, write_whole

FORMAT, VERSION = "headrace-dataset", 1
FINISHED, UNFINISHED = "manifest.json", "unfinished.json"


def inside(folder: str, name: str) -> str:
    return urls.with_suffix(folder, f"/{name}", in_place_of="/")


def remove(folder: str, name: str) -> None:
    path = inside(folder, name)
    with contextlib.suppress(FileNotFoundError):
        if urls.is_remote(path):
            from headrace._core.storage import stores, transfers

            system, inner = stores.file_system(urls.as_url(path))
            transfers.retried(urls.as_url(path), lambda: system.rm_file(inner))
        else:
            os.unlink(path)


@contextlib.contextmanager
def writing_in(folder: str) -> Iterator[None]:
    """Make a local folder, and wait for any other process that is writing there."""
    if urls.is_remote(folder):
        yield
        return
    os.makedirs(folder, exist_ok=True)
    with open(inside(folder, ".lock"), "ab") as file:
        if os.name == "posix":
            import fcntl

            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.lockf(file, fcntl.LOCK_EX)
        yield


def describe_nesting(value: Any) -> Any:
    """As JSON, with null for each leaf."""
    if isinstance(value, dict):
        if not all(isinstance(key, str | int) for key in value):
            raise DataError(f"save needs dict keys that are strings or integers, got {list(value)}")
        kind = "OrderedDict" if isinstance(value, OrderedDict) else "dict"
        return {kind: [[key, describe_nesting(item)] for key, item in value.items()]}
    if not isinstance(value, tuple):
        return None
    cls, items = type(value), list(map(describe_nesting, value))
    if names := getattr(cls, "_fields", None):
        return {"namedtuple": [cls.__module__, cls.__qualname__, names, items]}
    return {"tuple": items}


def _template(nesting: Any) -> Any:
    if nesting is None:
        return None
    ((kind, content),) = nesting.items()
    if kind == "tuple":
        return tuple(map(_template, content))
    if kind == "namedtuple":
        module, name, names, items = content
        return serialize.named_tuple_class(module, name, tuple(names))._make(map(_template, items))
    pairs = ((key, _template(item)) for key, item in content)
    return OrderedDict(pairs) if kind == "OrderedDict" else dict(pairs)


@dataclass
class Manifest:
    nesting: Any = None
    fields: list[Field] = field(default_factory=list)  # One for each leaf, with dicts sorted.
    shards: list[dict[str, Any]] = field(default_factory=list)  # Each has name, rows and bytes.
    state: dict[str, Any] | None = None  # While unfinished: the iterator's, after the last shard.
    origin: str | None = None  # While unfinished: see `ops.caching.provenance`.

    @property
    def rows(self) -> int:
        return sum(shard["rows"] for shard in self.shards)

    @property
    def template(self) -> Any:
        """An element with None for each leaf."""
        return _template(self.nesting)

    @property
    def structure(self) -> nest.Structure:
        return nest.flatten(self.template)[1]

    def write(self, folder: str, name: str) -> None:
        content = {"format": FORMAT, "version": VERSION, **vars(self)}
        content["fields"] = [leaf.to_json() for leaf in self.fields]
        write_whole(inside(folder, name), json.dumps(content).encode())

    @staticmethod
    def read(folder: str, name: str) -> "Manifest | None":
        """None if there is no such file."""
        path = inside(folder, name)
        try:
            content = json.loads(read_whole(path))
            if content["format"] != FORMAT:
                raise ValueError("it has another format")
            version = content["version"]
            if version == VERSION:
                fields = list(map(Field.from_json, content["fields"]))
                found = Manifest(content["nesting"], fields, content["shards"], content["state"])
                found.origin = content.get("origin")
                found._check()
                return found
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise DataError(
                f"{path} is damaged, or not from Dataset.save ({error!r:.200}); copy it again, or "
                "use another folder"
            ) from None
        raise DataError(
            f"{path} has format version {version}, and this headrace reads {VERSION}; upgrade it"
        )

    def _check(self) -> None:
        if self.rows and len([leaf.spec() for leaf in self.fields]) != self.structure.num_leaves:
            raise ValueError("its fields do not match its nesting")
        for shard in self.shards:  # Shards get deleted by these names.
            if os.path.basename(shard["name"]) != shard["name"] or shard["bytes"] < 0:
                raise ValueError(f"{shard} is no file in this folder")
