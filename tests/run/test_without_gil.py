"""Threads that run at the same time. `make test-free-threaded` runs these without a GIL."""

import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_core_leaves_the_gil_off():
    program = (
        "import sys, headrace as hr, headrace.cli, isal.igzip, msgspec, pyarrow.parquet\n"
        "list(hr.Dataset.range(9).shuffle(9).batch(3).prefetch(2, workers=2))\n"
        "assert not sys._is_gil_enabled()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_result_is_copied_while_another_thread_replaces_its_parts():
    shared, done = {"x": np.zeros(8), "parts": (np.zeros(8),)}, threading.Event()

    def replace():
        count = 0
        while not done.wait(1e-5):
            count += 1
            shared.update(x=np.full(8, count * 1.0), parts=(np.full(8, count * 1.0),))

    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace)
        try:
            rows = list(hr.Dataset.range(5000).map(lambda n: (n, len(str(n)), shared), 3))
        finally:
            done.set()
        replacing.result()
    assert len({id(row["x"]) for *_, row in rows}) == len(rows)
    assert all(np.ptp(row["x"]) == np.ptp(row["parts"]) == 0 for *_, row in rows)


def test_threads_as_workers_give_what_one_thread_gives(tmp_path):
    for file in range(4):
        lines = (f"{n},w{n % 50}\n" for n in range(500 * file, 500 * file + 500))
        (tmp_path / f"{file}.txt").write_text("".join(lines))
    column = hr.feature_column.categorical_column_with_vocabulary_list(
        "word", [f"w{n}" for n in range(50)]
    )
    encoded = [hr.feature_column.indicator_column(column)]

    def parse(line):
        number, word = line.split(",")
        words = {"word": np.array([word], object)}
        (ids,) = hr.feature_column.encode_features(words, encoded).values()
        return int(number), int(ids.item())

    rows = hr.TextLineDataset(str(tmp_path / "*.txt")).shuffle(100, seed=0).map(parse).repeat()
    batches = rows.batch(16).shard_batches(1, 0, partitions=4)
    runs = (batches.prefetch(2, workers=n).take(60).iterator(epoch=0) for n in (1, 4))
    alone, together = (np.array(list(run)) for run in runs)
    assert np.array_equal(alone, together) and np.array_equal(alone[:, 0] % 50, alone[:, 1])
