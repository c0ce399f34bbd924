"""Optional libraries."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which of headrace's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.partition(".")[0] != module.partition(".")[0]:
            raise
        raise ImportError(
            f"this needs {error.name}, which is not installed; get it with "
            f"pip install 'headrace[{extra}]' (in a clone: pip install '.[{extra}]')",
            name=error.name,
        ) from None
