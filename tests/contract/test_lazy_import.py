"""`import headrace` leaves the readers for later, and nothing depends on their being loaded."""

import subprocess
import sys

from support import run_python

PROGRAM = """
import sys
import headrace as hr
from headrace._core.data import serialize

later = ("headrace.readers", "headrace._core.formats", "headrace._core.storage.paths", "isal")
assert not [name for name in sys.modules if name.startswith(later)]
assert set(hr.__all__) - hr._LAZY_MODULES <= set(dir(hr))
tags = set(serialize._READERS)
from headrace import *
assert set(serialize._READERS) == tags, "a cache file could not be read before this import"
"""


def test_readers_are_listed_but_imported_on_first_use():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)


def test_import_loads_no_heavy_library():
    loaded = run_python("print(json.dumps(list(sys.modules)))")
    heavy = {"fsspec", "jax", "optree", "pandas", "pyarrow", "rich", "tensorflow", "torch", "typer"}
    assert heavy & set(loaded) == set()
