"""Record what is missing: `PYTHONPATH=tests python -m golden.released.write`, run by a release.

It never replaces a record. Name modules, such as `partitions`, to record only theirs.
"""

import importlib
import sys

if __name__ == "__main__":
    kinds = ["finite_mixtures", "partitions", "short_batches", "state_keys", "trainers"]
    for name in sys.argv[1:] or kinds:
        importlib.import_module(f"golden.released.{name}").store_missing()
