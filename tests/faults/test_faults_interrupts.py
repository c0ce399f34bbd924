"""Ctrl-C, and closing or saving from another thread."""

import inspect
import itertools
import json
import sys
import threading
import time

import numpy as np
import pytest
from support import (
    RowError,
    each_outcome,
    fail_on,
    fault_cases,
    finish,
    no_leaked_threads,
    plain,
    restored,
    run_python,
    saved,
    start_python,
    values,
    wait_until,
)

import headrace as hr
from headrace._core.data import _native
from headrace._core.ops.shuffling.order import buffered_positions
from headrace._core.run.threads import Stop
from headrace._core.storage.running import RUNNING

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")

STUCK = {
    "endless filter": "next(iter(never))",
    "endless filter ahead": "next(iter(never.prefetch(1)))",
    "shuffle fill": "next(iter(endless.shuffle(10**8)))",
    "shuffle fill ahead": "next(iter(endless.shuffle(10**8).prefetch(1)))",
    "skip": "next(iter(endless.skip(10**15)))",
    "skip ahead": "next(iter(D.range(9).cache().repeat().skip(10**15).prefetch(1)))",
    "replay": "replay(lambda d: d)",
    "replay ahead": "replay(lambda d: d.prefetch(1))",
    "nested prefetches": "next(iter(stuck.prefetch(1).prefetch(1).prefetch(1).prefetch(1)))",
    "stages in a row": "list(stages(12))",
    "stages side by side": "list(D.zip(tuple(soon_stuck.prefetch(2) for _ in range(12))))",
    "generator": "next(iter(D.from_generator(lambda: map(sleep, [1])).prefetch(1)))",
    "interleave": "list(D.range(12).interleave(lambda _: soon_stuck.prefetch(2), 12, 1, 4))",
    "processes": "list(D.range(9).map(lambda _: time.sleep(60), 2, executor='process'))",
    "csv inference": "while True: hr.make_csv_dataset('big.csv', 8, num_rows_for_inference=None)",
    "record index": "while True: hr.TextLineDataset('big.csv').global_shuffle()",
    "shuffle of shuffle": "for _ in twice_shuffled: pass",
    "shuffle of shuffle ahead": "for _ in twice_shuffled.prefetch(1): pass",
    "far into a shuffle": "for _ in far: pass",
    "far into a shuffle ahead": "for _ in far.prefetch(1): pass",
    "pack": "next(iter(documents.pack(10**6, method='best_fit', buffer_size=10**7).prefetch(1)))",
    "batch_by_tokens": "next(iter(documents.batch_by_tokens(9, buffer_size=10**7)))",
    "mix": "list(D.mix({'a': never, 'b': stuck}, {'a': 1, 'b': 1}).prefetch(1))",
    "block_shuffle": "while True: next(iter(big.block_shuffle(10, 10**6).prefetch(1)))",
    "partitions": "list(stuck.repeat().batch(3).shard_batches(1, 0, partitions=3))",
    "workers": "list(D.range(9).map(sleep).prefetch(1, workers=2))",
    "workers with partitions": "list(never.repeat().batch(2).shard_batches(1, 0, partitions=2)"
    ".prefetch(1, workers=2))",
    "rejection_resample": "list(endless.rejection_resample(lambda _: 0, [0, 1]).prefetch(1))",
    "JSON index": "while True: hr.JsonLinesDataset('big.csv').global_shuffle()",
}

PIPELINES = """
    import itertools, signal, time
    os.chdir(sys.argv[1])
    D = hr.Dataset

    def sleep(value):
        time.sleep(60)
        return value

    def stages(count):
        # Each stage lets fewer rows through than the one before, and hangs on the rest.
        dataset = D.range(10**6)
        for number in range(count):
            passed = 5 * (count - number)
            slow = lambda n, passed=passed: sleep(n) if n >= passed else time.sleep(0.004) or n
            dataset = dataset.map(slow, 2)
        return dataset

    def replay(finish):
        pause = []
        dataset = finish(D.from_generator(lambda: map(sleep if pause else int, range(9))))
        with iter(dataset) as iterator:
            next(iterator)
        pause.append(True)
        iter(dataset).load_state_dict(iterator.state_dict())

    endless = D.from_generator(itertools.count)
    never = D.range(10**15).filter(lambda _: False)
    stuck = D.range(9).map(sleep, 2)
    soon_stuck = D.range(9).map(lambda n: sleep(n) if n else n)
    twice_shuffled = D.range(10**12).shuffle(10**7).shuffle(10**7).skip(10**9).batch(4096)
    far = D.range(10**12).shuffle(5 * 10**7).skip(10**11).batch(4096)
    with open("big.csv", "w") as file:
        file.write("a,b\\n" + "1,2.5\\n" * 2_000_000)
    big = hr.TextLineDataset("big.csv")
    documents = endless.map(lambda _: np.arange(3))
    hr.make_csv_dataset("big.csv", 8)  # So that its imports are done.
"""
# Each child leaves through the interpreter's own exit, where threads still at work could crash it.
INTERRUPT_EACH = """
    report = {}
    for name, code in json.loads(sys.argv[2]).items():
        if not (pid := os.fork()):
            signal.alarm(10)
            try:
                exec(code)
            except KeyboardInterrupt:
                sys.exit(42)
            sys.exit(0)
        time.sleep(0.3)
        began = time.monotonic()
        os.kill(pid, signal.SIGINT)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        report[name] = status, round(time.monotonic() - began, 2)
    print(json.dumps(report))
"""


def test_ctrl_c_ends_any_pipeline_cleanly(tmp_path):
    process = start_python(PIPELINES, INTERRUPT_EACH, args=[tmp_path, json.dumps(STUCK)])
    result = finish(process, 150)
    print(result.stdout)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    # The promise is a second. The rest is for a busy machine.
    assert {name: got for name, got in report.items() if got[0] != 42 or got[1] > 3} == {}


RANDOM_INTERRUPTS = """
    import random, signal, time, traceback
    import headrace.tensorflow as tf
    os.chdir(sys.argv[1])
    with open("lines", "w") as file:
        file.writelines(f"{n}\\n" for n in range(1500))
    D, lines, chance = hr.Dataset, hr.TextLineDataset("lines"), random.Random(3)
    datasets = {
        "positions": D.range(60_000).shuffle(100, seed=1),
        "map": lines.shuffle(50, seed=1).map(int),
        "threads": lines.map(int, 2).shuffle(50, seed=1).prefetch(2),
        "hasty": lines.repeat(10).prefetch(2),
        "interleave": D.range(30).interleave(lambda n: D.range(n, 200), 3, 2, 2).prefetch(1),
        "tensors": tf.data.Dataset.range(3000),
    }

    seconds = dict.fromkeys(datasets, 0.8)
    datasets |= cases()

    def interrupt(_, frame):
        # Python drops an exception in a finalizer, whoever wrote that.
        if armed and frame.f_code.co_name not in ("_remove", "__del__", "remove"):
            raise KeyboardInterrupt

    def workers():
        # An interrupt in Thread.start can strand a thread before it reaches any code of ours.
        stacks = map(traceback.extract_stack, sys._current_frames().values())
        package = os.path.dirname(hr.__file__)
        return sum(any(f.filename.startswith(package) for f in stack) for stack in stacks)

    signal.signal(signal.SIGALRM, interrupt)
    wrong, interrupts = set(), 0
    for name, dataset in datasets.items():
        want, began = list(dataset.iterator(0)), time.monotonic()
        while time.monotonic() - began < seconds.get(name, 0.1):
            iterator, got, wait = dataset.iterator(0), [], 0.002
            while True:
                count = len(got)
                try:
                    armed = True
                    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, wait))
                    for element in iterator:
                        got.append(element)
                    armed = False
                    break
                except KeyboardInterrupt:
                    armed = False
                interrupts += 1
                wait = 0.002 if len(got) > count else 1.5 * wait
                if chance.random() < 0.3:
                    state, iterator = iterator.state_dict(), iter(dataset)
                    iterator.load_state_dict(state)
            if got != want if name in seconds else digest(*got) != digest(*want):
                wrong.add(name)
    signal.setitimer(signal.ITIMER_REAL, 0)
    deadline = time.monotonic() + 5
    while workers() and time.monotonic() < deadline:
        time.sleep(0.01)
    print(json.dumps([sorted(wrong), workers(), interrupts]))
"""


@pytest.mark.skipif(
    sys.version_info[:2] == (3, 14), reason="Ctrl-C can leave `with lock` locked: cpython#148874"
)
def test_an_interrupt_at_any_moment_loses_and_repeats_nothing(tmp_path):
    fault_cases.write_files(tmp_path)
    wrong, threads, interrupts = run_python(fault_cases.IMPORT, RANDOM_INTERRUPTS, args=[tmp_path])
    print("interrupts:", interrupts)
    assert (wrong, threads) == ([], 0)
    assert interrupts > 20


def test_close_stops_a_thread_that_only_skips():
    with no_leaked_threads():
        iterator = iter(hr.Dataset.range(9).cache().repeat().skip(10**15).prefetch(1))
        closer = threading.Timer(0.1, iterator.close)
        closer.start()
        assert list(iterator) == []
        closer.join()


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "lines").write_text("".join(f"{n}\n" for n in range(3000)))
    return hr.TextLineDataset(tmp_path / "lines")


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("failing", [False, True])
def test_saving_and_closing_from_another_thread_are_exact(lines, failing, restless_threads):
    dataset = lines.map(int).map(fail_on(*range(7, 3000, 97))) if failing else lines
    dataset = dataset.prefetch(16).shuffle(9, seed=1).prefetch(16)
    want = values(dataset.iterator(0))
    assert (RowError in want) == failing

    def consume(iterator, got):
        for outcome in each_outcome(iterator):
            got.append(plain(outcome))
            if len(got) % 700 == 0:
                time.sleep(0.021)  # Ends the haste.

    with no_leaked_threads():
        for moment in range(50, 3000, 250):
            iterator, got = dataset.iterator(0), []
            consumer = threading.Thread(target=consume, args=(iterator, got))
            consumer.start()
            assert wait_until(lambda got=got, moment=moment: len(got) >= moment)
            least, state, most = len(got), saved(iterator), len(got) + 1
            iterator.close()
            consumer.join()
            assert got + values(restored(dataset, saved(iterator))) == want
            rest = values(restored(dataset, state))
            assert least <= len(want) - len(rest) <= most
            assert rest == want[len(want) - len(rest) :]


@pytest.mark.parametrize("steps", [0, 1, 70_000, 3_000_000, 10**15])
def test_a_large_buffer_rebuilt_in_pieces_equals_the_kernels(steps):
    size = 2**20 + 1
    got = buffered_positions(2**63 + 5, size, steps, Stop())
    assert np.array_equal(got, _native.buffered_positions(2**63 + 5, size, steps))


@pytest.mark.parametrize("function", ["give_back", "shut", "_synchronize"])
@pytest.mark.parametrize("call", [1, 2])
def test_an_interrupt_as_a_pass_begins_or_ends_skips_no_epoch_and_leaves_no_thread(function, call):
    dataset = hr.Dataset.range(12).shuffle(4, seed=1).map(abs, 2).batch(2).prefetch(2, workers=2)
    calls = itertools.count(1)

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == function and next(calls) == call:
            raise KeyboardInterrupt

    with no_leaked_threads():
        iterator, got = iter(dataset), []
        with pytest.raises(KeyboardInterrupt):
            sys.setprofile(interrupt)
            try:
                got += iterator
            finally:
                sys.setprofile(None)
        assert values([*got, *iterator]) == values(dataset.iterator(0))


@pytest.mark.parametrize("method", ["get_next", "get_next_as_optional"])
def test_an_interrupt_at_any_call_within_tensorflows_getters_loses_nothing(method):
    import headrace.tensorflow as tf

    for moment in itertools.count():
        iterator, calls = iter(tf.data.Dataset.range(4).batch(1).unbatch()), itertools.count()
        next(iterator)

        def interrupt(frame, event, _, calls=calls, moment=moment):
            may_be_finalized = frame.f_code.co_flags & inspect.CO_GENERATOR
            if event == "call" and not may_be_finalized and next(calls) == moment:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            getattr(iterator, method)()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert list(map(int, iterator)) == [1, 2, 3]
    assert moment > 2


@pytest.mark.parametrize("advance", [next, lambda rows: rows.skip(2)], ids=["next", "skip"])
def test_an_interrupt_leaves_no_stopped_run_for_later_transfers(advance):
    """Saving a state to a store after Ctrl-C would otherwise be stopped too."""
    for moment in itertools.count():
        iterator, events = iter(hr.Dataset.range(4)), itertools.count()
        iterator.state_dict()

        def interrupt(frame, event, _, events=events, moment=moment):
            is_ours = frame.f_code.co_filename.endswith(
                ("iterator.py", "running.py", "contextlib.py")
            )
            is_exit = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR
            if event in ("call", "c_return") and is_ours and not is_exit and next(events) == moment:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            advance(iterator)
            break
        except KeyboardInterrupt:
            assert RUNNING.get() is None, moment
        finally:
            sys.setprofile(None)
    assert moment > 9
