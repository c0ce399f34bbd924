"""Killed runs, full disks, and what piles up over a long life."""

import errno
import gc
import sys
import weakref

import pytest
from support import (
    RowError,
    fail_on,
    fault_cases,
    no_leaked_threads,
    run_python,
    stream,
    values,
    worker_threads,
)

from headrace import Dataset

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

FILES = """
    import gc, itertools, random, signal, threading, time, traceback
    os.chdir(sys.argv[1])
    names = [f"part{n}.txt" for n in range(4)]
    for n, name in enumerate(names):
        with open(name, "w") as file:
            file.writelines(f"{1000 * n + row}\\n" for row in range(40))

    def drafts():
        return [name for name in os.listdir() if name.endswith(".partial")]
"""

CACHED = """
    KILLS, DRAFTS_TO_CATCH = 100, {"cache", "state"}

    def pipeline():
        return (
            hr.TextLineDataset(names, num_parallel_reads=2)
            .shuffle(20, seed=1)
            .map(int, num_parallel_calls=2)
            .cache("cache")
            .interleave(lambda n: hr.Dataset.range(2 * n, 2 * n + 2), 3, num_parallel_calls=2)
            .shuffle(30, seed=2)
            .batch(16)
            .prefetch(2)
        )
"""
SIDE_BY_SIDE = """
    KILLS, DRAFTS_TO_CATCH = 8, set()

    def pipeline():
        return hr.Dataset.zip(cases()).take(5).map(digest).batch(1).prefetch(2)

    list(pipeline())  # So that no child spends its short life on imports.
    while threading.active_count() > 1:
        time.sleep(0.001)
"""

KILLING = """
    from headrace._core.storage.atomic import AtomicFile

    def train(started):
        # Logs (epoch, step, batch), then saves. The log's own place is saved with the iterator's.
        dataset, log = pipeline(), os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        iterator, epoch, step = iter(dataset), 0, 0
        if os.path.exists("place"):
            with open("place") as file:
                epoch, step = json.load(file)
            iterator.restore(f"state{step % 2}")
        os.write(started, b"!")
        while epoch < 3:
            for batch in iterator:
                os.write(log, ("\\n" + json.dumps([epoch, step, batch.tolist()])).encode())
                step += 1
                iterator.save(f"state{step % 2}")
                with AtomicFile("place") as draft:
                    draft.file.write(json.dumps([epoch, step]).encode())
            iterator, epoch = iter(dataset), epoch + 1

    def run(seconds=None):
        assert threading.active_count() == 1
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                train(writing)
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        os.close(writing)
        if seconds is not None:
            if chance.random() < 0.8:  # The others may die while they restore.
                os.read(reading, 1)
            time.sleep(seconds)
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.close(reading)
        assert status in (0, -signal.SIGKILL), status
        return status != 0

    def take_log():
        with open("log") as file:
            lines = file.read().split("\\n")
        for name in {"log", "place", "cache"} & set(os.listdir()):
            os.unlink(name)
        # A step that was logged but not saved is done again, and must come out the same.
        return list(dict.fromkeys(line for line in lines if line.endswith("]]")))

    chance, began = random.Random(9), time.monotonic()
    run()
    whole, unbroken = time.monotonic() - began, take_log()
    kills, wrong, most_drafts, caught = 0, 0, 0, set()

    def more_kills():  # Whether a kill lands in the middle of a write is luck, so it is waited for.
        return kills < (KILLS if DRAFTS_TO_CATCH <= caught else 10 * KILLS)

    while more_kills():
        while run(chance.uniform(0, whole / 6) if more_kills() else None):
            kills += 1
            most_drafts = max(most_drafts, len(drafts()))
            caught |= {name[:5] for name in drafts()}
            if os.path.exists("cache") and chance.random() < 0.3:
                os.unlink("cache")
        list(pipeline())  # A run that ended at once may not have rebuilt the cache.
        while threading.active_count() > 1:
            time.sleep(0.001)
        wrong += take_log() != unbroken
    run()
    print(json.dumps([len(unbroken), wrong, most_drafts, drafts(), sorted(caught)]))
"""


def test_a_run_killed_100_times_equals_the_unbroken_one(tmp_path):
    steps, wrong, most_drafts, drafts_left, caught = run_python(
        FILES, CACHED, KILLING, args=[tmp_path]
    )
    assert (steps, wrong, drafts_left) == (60, 0, [])
    assert most_drafts <= 4  # One for each file.
    assert {"cache", "state"} <= set(caught)


def test_every_format_and_operator_resumes_after_a_kill(tmp_path):
    fault_cases.write_files(tmp_path)
    report = run_python(FILES, fault_cases.IMPORT, SIDE_BY_SIDE, KILLING, args=[tmp_path])
    steps, wrong, _, drafts_left, _ = report
    assert (steps, wrong, drafts_left) == (15, 0, [])


def test_array_records_are_read_on_threads_after_a_fork(tmp_path):
    """The library alone crashes there, once a new thread has the stack of one of its old ones."""
    code = """
        records = cases()["ArrayRecord"]
        want, begun = list(records.iterator(0)), records.iterator(0)
        first = next(begun)
        if not (pid := os.fork()):
            copies = hr.Dataset.zip(tuple(cases()["ArrayRecord"].prefetch(1) for _ in range(8)))
            same = [first, *begun] == want and [row[-1] for row in copies.iterator(0)] == want
            os._exit(0 if same else 1)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    fault_cases.write_files(tmp_path)
    assert run_python(FILES, fault_cases.IMPORT, code, args=[tmp_path]) == 0


def test_writers_of_one_file_leave_each_others_drafts_alone(tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        iterator = iter(hr.Dataset.range(3))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(iterator.save, ["state"] * 300))
        iterator.restore("state")
        print(json.dumps(drafts()))
    """
    assert run_python(FILES, code, args=[tmp_path]) == []


FULL_DISK = """
    import resource

    def failure_with_room_for(size, action):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            action()
        except OSError as error:
            return [error.errno, os.path.basename(error.filename or ""), str(error), drafts()]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
"""


def assert_clear_and_clean(failures, name):
    for number, filename, message, drafts in failures:
        assert (number, filename, drafts) == (errno.EFBIG, name, [])
        assert "make room" in message


def test_a_full_disk_leaves_the_previous_checkpoint_whole(tmp_path):
    code = """
        dataset = hr.Dataset.range(9)
        iterator, other, failures, firsts = iter(dataset), iter(dataset), [], []
        next(iterator)
        iterator.save("state")
        next(iterator)
        for size in (0, 1, os.path.getsize("state") - 1, 10**6):
            failures.append(failure_with_room_for(size, lambda: iterator.save("state")))
            other.restore("state")
            firsts.append(int(next(other)))
        print(json.dumps([failures[:3], firsts]))
    """
    failures, firsts = run_python(FILES, FULL_DISK, code, args=[tmp_path])
    assert_clear_and_clean(failures, "state")
    assert firsts == [1, 1, 1, 2]


def test_a_full_disk_leaves_no_cache_and_the_iterator_can_go_on(tmp_path):
    code = """
        rows, failures = np.arange(300_000).reshape(300, -1), []
        for ahead in (0, 2):
            dataset = hr.Dataset.from_tensor_slices(rows).cache("cache").prefetch(ahead)
            list(dataset)
            whole = os.path.getsize("cache")
            for size in (0, 10, 5000, whole // 2, whole - 1 - 500 * ahead):
                os.unlink("cache")
                iterator, got = iter(dataset), []
                failures.append(failure_with_room_for(size, lambda: got.extend(iterator)))
                assert not os.path.exists("cache")
                assert np.array_equal([*got, *iterator], rows)
                assert os.path.exists("cache") and np.array_equal(list(dataset), rows)
        print(json.dumps(failures))
    """
    assert_clear_and_clean(run_python(FILES, FULL_DISK, code, args=[tmp_path]), "cache")


USAGE = """
    def usage():
        deadline = time.monotonic() + 5
        while threading.active_count() > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        gc.collect()
        sys._clear_type_cache()  # It keeps the names of attributes.
        with open("/proc/self/statm") as file:
            resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        files = len(os.listdir("/proc/self/fd"))
        return np.array([threading.active_count(), files, sys.getallocatedblocks(), resident])

    def report_growth(action, times):
        for number in range(100):
            action(number)
        before = usage()
        for number in range(times):
            action(number)
        print(json.dumps((usage() - before).tolist()))

    lines = hr.TextLineDataset(names)
    mixed = hr.Dataset.from_tensor_slices(names).interleave(
        hr.TextLineDataset, 2, num_parallel_calls=2
    )
"""
ABANDONED = """
    kinds = [lines, lines.prefetch(2), lines.map(int, num_parallel_calls=2), mixed]
    report_growth(lambda number: next(iter(kinds[number % 4])), 3000)
"""
EPOCHS = """
    dataset = mixed.shuffle(50).batch(40).map(len, num_parallel_calls=2).prefetch(2)
    report_growth(lambda _: list(dataset), 1000)
"""
REPEATS = """
    iterator = iter(lines.shuffle(50).batch(160).map(len).repeat())
    report_growth(lambda _: next(iterator), 1000)
"""
EVERY_KIND = """
    kinds = list(cases().values())

    def use(number):
        # Most passes are abandoned, and each kind ends some too.
        list(itertools.islice(kinds[number % len(kinds)], None if number % 7 == 0 else 1))

    report_growth(use, 315)
"""
# With a bound on the objects gained, which is less than one for each round.
LIVES = {
    "abandoned": (ABANDONED, 900),
    "epochs": (EPOCHS, 900),
    "repeat": (REPEATS, 900),
    "every kind": (fault_cases.IMPORT + EVERY_KIND, 100),
}


@pytest.mark.parametrize(("life", "most_objects"), LIVES.values(), ids=LIVES)
def test_threads_files_and_memory_stay_flat(life, most_objects, tmp_path):
    fault_cases.write_files(tmp_path)
    threads, files, objects, resident = growth = run_python(FILES, USAGE, life, args=[tmp_path])
    print("growth:", growth)
    assert (threads, files) == (0, 0)
    assert objects < most_objects
    assert resident < 16 << 20


def test_an_iterator_in_a_reference_cycle_is_collected():
    class Trainer:
        def __init__(self):
            self.batches = iter(Dataset.range(100).map(self.prepare))
            next(self.batches)

        def prepare(self, row):
            return row

    trainer = weakref.ref(Trainer())
    gc.collect()
    assert trainer() is None


@pytest.mark.parametrize("threaded", [lambda d: d.prefetch(-1), lambda d: d.map(abs, 2)])
def test_a_loop_left_by_an_error_stops_its_threads(threaded):
    def train():
        iterator = iter(threaded(Dataset.range(10**6).map(fail_on(500))))
        with pytest.raises(RowError):
            list(iterator)

    with no_leaked_threads():
        train()
        gc.collect()


def test_an_input_that_fails_to_close_leaves_no_other_open():
    def rows():
        try:
            yield from range(9)
        finally:
            raise RowError

    with no_leaked_threads():
        iterator = iter(Dataset.zip(Dataset.from_generator(rows), stream(99).prefetch(2)))
        next(iterator)
        with pytest.raises(RowError):
            iterator.close()


def test_finished_passes_end_their_threads():
    before = worker_threads()
    with iter(Dataset.range(64).map(abs, 2).global_shuffle(1).repeat().batch(16)) as iterator:
        values(iterator, 100)
        assert len(worker_threads() - before) <= 4
