"""Moved to `nodes`."""

from headrace.formats.nodes import FileNames as FileNames
