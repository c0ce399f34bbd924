"""Moved to `nodes`."""

from headrace.formats.nodes import ReadFiles as ReadFiles
