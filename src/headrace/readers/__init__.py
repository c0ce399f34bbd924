"""The public file readers: argument checks and docstrings over `headrace._core.formats`."""
