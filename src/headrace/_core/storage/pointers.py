"""The small files that Git leaves in place of large ones, which would pass for data."""

import re

from headrace._core.data.errors import DataError

POINTER_SIZES = range(100, 1024)
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:[0-9a-f]{64}\r?\nsize (\d+)\s*"
)


def refuse_pointer(path: str, content: bytes) -> None:
    if found := _POINTER.fullmatch(content):
        raise DataError(
            f"{path} is a Git LFS pointer to {int(found[1]):,} bytes, not the data itself; run "
            "`git lfs pull` in its repository, or use the URL that downloads the file"
        )
