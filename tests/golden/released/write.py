"""Record what is missing: `PYTHONPATH=tests python -m golden.released.write`, run by a release.

It never replaces a record. Name modules, such as `partitions`, to record only theirs.
"""

import importlib
import sys

if __name__ == "__main__":
    for name in sys.argv[1:] or ["partitions", "short_batches", "state_keys", "trainers"]:
        importlib.import_module(f"golden.released.{name}").store_missing()
