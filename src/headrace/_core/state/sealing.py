"""The parts of a state that vary in shape or between ranks, each as one checked string.

torch.distributed.checkpoint stores a nested dict key by key, keeps any one rank's value of each,
and loads only the keys that a new iterator's state has. So the keys must follow from the plan
alone, and a value that ranks disagree on must carry its own checksum.
"""

import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from headrace._core.data.errors import CheckpointError
from headrace._core.run.snapshot import PARTITIONS_TAG, Tagged

_SEALED_KEYS = ("snapshot", "partitions")


def damaged() -> CheckpointError:
    return CheckpointError(
        "the state is damaged or has been edited: its checksum does not match; use an earlier "
        "checkpoint"
    )


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def seal(value: Any, owner: str) -> str:
    """`owner` ties the string to the rest of its state."""
    text = json.dumps(value, separators=(",", ":"))
    return f"{checksum(owner + text)} {text}"


def unseal(sealed: Any, owner: str) -> Any:
    stated, _, text = sealed.partition(" ") if isinstance(sealed, str) else ("", "", "")
    if stated != checksum(owner + text):
        raise damaged()
    return json.loads(text)


def checksum_of(fields: Mapping[str, Any], sealed: tuple[str, ...] = _SEALED_KEYS) -> str:
    content = {key: value for key, value in fields.items() if key not in ("checksum", *sealed)}
    return checksum(json.dumps(content, sort_keys=True))


def checksum_of_snapshot(snapshot: Any) -> str:
    """The places of partitions mean nothing beside another snapshot of what follows them."""
    return checksum(json.dumps(snapshot))


def check(fields: Mapping[str, Any], sealed: tuple[str, ...] = _SEALED_KEYS) -> None:
    try:
        intact = fields.get("checksum") == checksum_of(fields, sealed)
    except (TypeError, ValueError, RecursionError):
        intact = False
    if not intact or not isinstance(fields.get("partitions", {}), Mapping):
        raise damaged()


def opened(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A state, checked, with what was sealed among its other keys."""
    check(fields)
    owner, partitions = fields["checksum"], fields.get("partitions", {})
    entries = {k: unseal(entry, f"{owner} {k}") for k, entry in partitions.items()}
    return {**fields, **unseal(fields.get("snapshot"), owner), "partitions": entries}


def replace_partitions(value: Any, replace: Callable[[Any], Any]) -> Any:
    """A snapshot with other content in the bookmark of each `shard_batches(partitions=)`."""
    if isinstance(value, Tagged):
        if value.tag == PARTITIONS_TAG:
            return Tagged(value.tag, replace(value.content))
        return Tagged(value.tag, replace_partitions(value.content, replace))
    if isinstance(value, tuple | list):
        return tuple(replace_partitions(item, replace) for item in value)
    return value
