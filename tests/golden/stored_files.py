"""The files that `iterator.save` and `headrace index` wrote."""

import os
import shutil
import tempfile
from pathlib import Path

from golden.pipelines import CORPUS, RECORDS, SAVED_AFTER, failing, pretraining
from support import outcomes

import headrace as hr
from headrace.cli import app

STATES = [Path(__file__).with_name(f"version2-rank{rank}.json") for rank in range(2)]
AMENDED = Path(__file__).with_name("version2-amended.json")
INDEXES = Path(__file__).with_name("indexes")
INDEXED = {
    RECORDS: hr.TFRecordDataset,
    CORPUS / "plain-0.jsonl": hr.JsonLinesDataset,
    CORPUS / "samples.tar": hr.WebDataset,
    CORPUS / "classes/elm/10.txt": hr.TextLineDataset,
}
_WRITTEN_AT = 1_700_000_000 * 10**9


def copy_as_indexed(path, folder):
    """An index holds its file's time, which git does not keep."""
    copy = shutil.copy(path, folder)
    os.utime(copy, ns=(_WRITTEN_AT, _WRITTEN_AT))
    return copy


def store_missing():
    for rank, path in enumerate(STATES):
        if not path.exists():
            with iter(pretraining(len(STATES), rank)) as iterator:
                outcomes(iterator, SAVED_AFTER)
                iterator.save(path)
    if not AMENDED.exists():
        with iter(failing()) as before, iter(failing().ignore_errors()) as after:
            outcomes(before, SAVED_AFTER)
            after.load_state_dict(before.state_dict(), strict=False)
            outcomes(after, 2)
            after.save(AMENDED)
    INDEXES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for path in INDEXED:
            app(["index", copy_as_indexed(path, folder)], standalone_mode=False)
        for index in Path(folder, ".headrace-index").iterdir():
            if not (INDEXES / index.name).exists():
                shutil.copy(index, INDEXES)
