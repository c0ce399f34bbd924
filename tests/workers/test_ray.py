"""executor="ray" and shared datasets, on a real local Ray that headrace itself starts."""

import functools
import json
import os
import signal
import threading
import time
import traceback

import numpy as np
import pytest
from support import (
    RowError,
    assert_same,
    fail_on,
    finish,
    leaves,
    no_leaked_threads,
    outcomes,
    restored,
    run_python,
    saved,
    start_python,
    stream,
    values,
    wait_until,
)

import headrace as hr
from headrace import Dataset

os.environ["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"] = str(100 << 20)
ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")  # Ray brings its own.


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        # From a thread that ends, which Ray's processes must outlive.
        assert values(Dataset.range(1).map(abs, executor="ray").repeat(2).prefetch(1)) == [0, 0]
        yield
        ray.shutdown()


@pytest.fixture
def share():
    """Shares a dataset for one test, and returns the handle and each consumer's dataset."""
    handles = []

    def start(dataset, consumers, **options):
        handles.append(handle := hr.distributed.share(dataset, consumers, **options))
        return handle, [Dataset.from_handle(handle, index) for index in range(consumers)]

    yield start
    for handle in handles:
        hr.distributed.release(handle)


def test_local_ray_keeps_to_loopback():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    hosts, commands = set(), []
    for process in processes:
        try:
            commands.append(" ".join(process.cmdline()))
            if process.pid != os.getpid():  # Other tests may have left sockets in this one.
                for connection in process.net_connections():
                    hosts.update(end[0] for end in (connection.laddr, connection.raddr) if end)
        except psutil.NoSuchProcess:
            continue
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert any("raylet" in command for command in commands)
    # The API server is the process that would query cloud metadata.
    assert not any("dashboard/dashboard.py" in command for command in commands)
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ


def noisy(executor):
    def add_noise(x, rng):
        if x == 13:
            raise RowError("thirteen")
        return {"x": x + rng.random(3), "name": f"row {x}"}

    rows = Dataset.range(90).shuffle(90, seed=1)
    return rows.random_map(add_noise, seed=2, num_parallel_calls=2, executor=executor).batch(8)


def test_batches_and_states_are_those_of_threads():
    on_ray, on_threads = noisy("ray"), noisy("thread")
    with no_leaked_threads():
        for _ in range(2):
            assert_same(outcomes(on_ray), outcomes(on_threads))
    for first, second in (on_ray, on_threads), (on_threads, on_ray):
        with iter(first) as iterator:
            outcomes(iterator, 5)
            state = saved(iterator)
            assert_same(outcomes(restored(second, state)), outcomes(iterator))


def test_actors_run_whole_partitions_and_one_that_dies_is_replaced(tmp_path):
    def load(x):
        if x == 27 and os.getpid() != parent and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    rows, parent = Dataset.range(48).map(load).repeat().shuffle(5, seed=0), os.getpid()
    alone = rows.batch(4).shard_batches(1, 0, partitions=4)
    want = values(alone.iterator(0), 40)
    with alone.prefetch(2, workers=2, executor="ray").iterator(0) as iterator:
        assert values(iterator, 30) == want[:30]
        assert values(restored(alone, saved(iterator)), 10) == want[30:]
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("width", [3, 100_000])
def test_arrays_are_writable_on_both_sides(width):
    def double(row):
        row *= 2
        return row

    data = np.ones((6, width))
    rows = list(Dataset.from_tensor_slices(data).map(double, executor="ray"))
    for number, row in enumerate(rows):
        row += number
    assert [(row.min(), row.max()) for row in rows] == [(n, n) for n in range(2, 8)]
    assert (data == 1).all()


def test_a_task_that_holds_every_cpu_can_map_on_ray():
    @ray.remote(num_cpus=ray.cluster_resources()["CPU"])
    def train():
        doubled = Dataset.range(6).map(lambda x: 2 * x, executor="ray")
        return [int(row) for row in doubled.prefetch(2)]

    task = train.remote()
    try:
        assert ray.get(task, timeout=90) == [0, 2, 4, 6, 8, 10]
    finally:
        ray.cancel(task, force=True)


def test_exception_keeps_type_and_traceback():
    def explode_here(x):
        raise KeyError("missing")

    with pytest.raises(KeyError, match="missing") as caught:
        next(iter(Dataset.range(3).map(explode_here, executor="ray")))
    assert type(caught.value) is KeyError
    assert "in explode_here" in "".join(traceback.format_exception(caught.value))
    unpicklable = Dataset.range(3).map(lambda x: threading.Lock() if x == 1 else x, executor="ray")
    assert values(unpicklable) == [0, TypeError, 2]


def test_function_is_loaded_once_an_epoch_by_each_worker(tmp_path):
    log = tmp_path / "loads"

    def load():
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return lambda x: time.sleep(0.02) or x

    class Logged:
        def __call__(self, x):
            raise AssertionError("only the unpickled copy may run")

        def __reduce__(self):
            return load, ()

    assert values(Dataset.range(60).map(Logged(), executor="ray")) == list(range(60))
    workers = log.read_text().split()
    assert len(workers) == len(set(workers)) >= 1


def test_work_in_flight_is_bounded():
    read = []
    source = Dataset.counter().map(lambda x: read.append(x) or x)
    with iter(source.map(lambda x: time.sleep(0.11) or x, executor="ray")) as iterator:
        assert values(iterator, 2) == [0, 1]
        time.sleep(0.3)
        assert 2 < len(read) <= 4 * ray.cluster_resources()["CPU"] + 3


def test_killed_worker_loses_no_row(tmp_path):
    def die_once(x):
        if x == 7 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    assert values(Dataset.range(20).map(die_once, executor="ray")) == list(range(20))
    assert (tmp_path / "died").exists()
    with pytest.raises(RuntimeError, match="died 3 times on elements 0 to 0"):
        list(Dataset.range(1).map(lambda x: os._exit(1), executor="ray"))


@pytest.mark.parametrize("how", ["close", "interrupt"])
def test_waiting_for_a_task_can_be_stopped(how, tmp_path):
    def hang(x):
        (tmp_path / "started").touch()
        for _ in range(6000):
            time.sleep(0.01)

    iterator = iter(Dataset.range(1).map(hang, executor="ray"))

    def stop():
        wait_until((tmp_path / "started").exists, 30)
        iterator.close() if how == "close" else os.kill(os.getpid(), signal.SIGINT)

    with no_leaked_threads():
        threading.Thread(target=stop).start()
        with pytest.raises(StopIteration if how == "close" else KeyboardInterrupt):
            next(iterator)
    # The task is cancelled, so its CPU comes back.
    assert wait_until(
        lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"]
    )


def in_step(datasets):
    """Each consumer's outcomes, read in turn as ranks that train together would."""
    iterators, shares = [iter(dataset) for dataset in datasets], [[] for _ in datasets]
    while any(step := [values(iterator, 1) for iterator in iterators]):
        for share, outcome in zip(shares, step, strict=True):
            share.extend(outcome)
    return shares


def test_shares_follow_the_datasets_epochs_and_errors_keep_their_place(share):
    dataset = Dataset.range(1000).shuffle(1000).map(fail_on(3, 500))
    values(dataset)
    _, consumers = share(dataset, 3)
    assert [len(consumer) for consumer in consumers] == [334, 333, 333]
    assert consumers[0].element_spec == dataset.element_spec
    assert consumers[0].map(lambda x: x / 2).element_spec == hr.TensorSpec((), np.float64)
    assert "consumer 1 of 3" in consumers[1].explain()
    for _ in range(2):
        whole = values(dataset)
        assert in_step(consumers) == [whole[index::3] for index in range(3)]
    whole = values(dataset.iterator(epoch=7))
    assert in_step([c.iterator(epoch=7) for c in consumers]) == [whole[i::3] for i in range(3)]


def test_shares_inside_repeat_resume_at_every_step(share):
    dataset = stream(8).shuffle(8)
    _, consumers = share(dataset, 2)
    whole = values(dataset.repeat(2))
    repeated = [consumer.repeat(2) for consumer in consumers]
    iterators = [iter(dataset) for dataset in repeated]
    states = []
    for step in range(8):
        assert [next(iterator) for iterator in iterators] == whole[2 * step : 2 * step + 2]
        states.append([saved(iterator) for iterator in iterators])
    for iterator in iterators:
        iterator.close()
    for step, pair in enumerate(states, 1):
        rest = in_step(list(map(restored, repeated, pair)))
        assert rest == [whole[2 * step + index :: 2] for index in range(2)]


def test_unequal_shares_resume_after_their_ends(share):
    dataset = stream(7).shuffle(7)
    _, consumers = share(dataset, 2)
    iterators = [iter(consumer) for consumer in consumers]
    assert list(map(len, in_step(iterators))) == [4, 3]
    assert in_step(list(map(restored, consumers, map(saved, iterators)))) == [[], []]
    whole = values(dataset.iterator(epoch=1))
    assert in_step(consumers) == [whole[0::2], whole[1::2]]


def test_shared_batches_are_writable_and_may_be_mapped_on_ray(share):
    dataset = Dataset.range(8).map(lambda x: (np.full(20_000, x), x), executor="ray").batch(2)
    _, [consumer] = share(dataset, 1)
    batches = list(consumer)
    assert_same(batches, list(dataset))
    assert all(leaf.flags.writeable for batch in batches for leaf in leaves(batch))
    assert saved(iter(consumer))["fingerprint"] == saved(iter(dataset))["fingerprint"]
    assert "from_handle" in str(hr.profile(consumer))


def test_states_that_do_not_fit_are_refused(share):
    dataset = Dataset.range(5000)
    _, consumers = share(dataset, 2)
    iterators = [iter(consumer) for consumer in consumers]
    values(iterators[0], 3), values(iterators[1], 4)
    states = [saved(iterator) for iterator in iterators]
    first = restored(consumers[0], states[0])
    mismatch = "consumer 1 starts at step 4, but consumer 0 at step 3"
    with pytest.raises(hr.CheckpointError, match=mismatch):
        restored(consumers[1], states[1])
    with pytest.raises(hr.CheckpointError, match=mismatch):
        next(first)
    with pytest.raises(hr.CheckpointError, match="saved with consumers=2"):
        restored(share(dataset, 3)[1][0], states[0])
    with pytest.raises(hr.CheckpointError):  # Its position counts steps, not elements.
        restored(dataset, states[0])


def test_stalled_consumer_bounds_the_buffer_and_times_out(share):
    _, consumers = share(Dataset.counter(), 2, timeout=0.5)
    stalled, read = iter(consumers[1]), []
    assert next(stalled) == 1
    with pytest.raises(TimeoutError, match=r"consumer 0 has waited 0.5 s for consumers \[1\]"):
        for element in consumers[0]:
            read.append(element)
    assert 256 <= len(read) < 1024 and read == list(range(0, 2 * len(read), 2))


def test_consumer_that_closes_holds_nobody_up(share):
    slow_start = Dataset.range(4000).map(lambda x: x or time.sleep(1) or x)
    _, consumers = share(slow_start, 2, timeout=0.5)
    assert values(consumers[1].take(2)) == [1, 3]  # Nor is a slow pipeline a stall.
    assert values(consumers[0]) == list(range(0, 4000, 2))


def test_killed_consumer_is_reported(share):
    handle, consumers = share(Dataset.counter(), 2, timeout=0.5)
    code = "it = iter(hr.Dataset.from_handle(sys.argv[1], 1)); print(next(it)); os._exit(9)"
    assert finish(start_python(code, args=[handle])).stdout.split() == ["1"]
    with pytest.raises(TimeoutError, match="stalled, dead"):
        list(consumers[0])


def test_second_process_as_the_same_consumer_is_reported(share):
    handle, [consumer] = share(Dataset.counter(), 1)
    iterator = iter(consumer)
    assert next(iterator) == 0
    code = """
        import ray
        from support import outcomes
        iterator = iter(hr.Dataset.from_handle(sys.argv[1]))
        first = int(next(iterator))
        if not os.fork():
            [refusal] = outcomes(hr.Dataset.range(1).map(abs, executor="ray"), 1)
            os._exit(0 if "fork" in refusal.message else 1)
        forked = os.wait()[1]
        ray.shutdown()
        try:
            list(iterator)
        except RuntimeError as error:
            print(json.dumps([first, forked, str(error), ray.is_initialized()]))
    """
    first, forked, after_shutdown, restarted = run_python(code, args=[handle])
    assert (first, forked, restarted) == (0, 0, False) and "was shut down" in after_shutdown
    with pytest.raises(RuntimeError, match="another process has started to read as consumer 0"):
        list(iterator)


def test_released_handle_is_stale(share):
    handle, [consumer] = share(Dataset.counter(), 1)
    with pytest.raises(ValueError, match="consumer must be at most 0, got 1"):
        Dataset.from_handle(handle, 1)
    iterator = iter(consumer)
    assert next(iterator) == 0
    hr.distributed.release(handle)
    with pytest.raises(ValueError, match="is stale"):
        list(iterator)
    with pytest.raises(ValueError, match="is stale"):
        Dataset.from_handle(handle)


def test_bad_arguments():
    start = functools.partial(hr.distributed.share, Dataset.range(3))
    for handle in "", "headrace://127.0.0.1:1/xyz", f"headrace://127.0.0.1:99999/{'0' * 32}":
        with pytest.raises(ValueError, match="handle must be a string that"):
            Dataset.from_handle(handle)
    with pytest.raises(TypeError, match="handle must be a string"):
        Dataset.from_handle(5)
    with pytest.raises(TypeError, match="dataset must be a Dataset"):
        hr.distributed.share([1])
    with pytest.raises(ValueError, match="consumers must be at least 1"):
        start(0)
    for timeout in 0, -1, float("nan"), float("inf"), 10**400:
        with pytest.raises(ValueError, match="timeout must be above 0"):
            start(timeout=timeout)
    with pytest.raises(TypeError, match="timeout must be a number"):
        start(timeout="3")
    lock = threading.Lock()
    with pytest.raises(TypeError, match="share must pickle"):
        hr.distributed.share(Dataset.range(3).filter(lambda x: lock.locked()))


def test_resume_in_a_new_cluster(share):
    """The states come from another process, with its own Ray and its own unseeded shuffle."""
    pipeline = "hr.Dataset.range(60).shuffle(20).batch(3)"
    code = f"""
        import contextlib
        from support import values
        with contextlib.redirect_stdout(sys.stderr):
            handle = hr.distributed.share({pipeline}, 2)
        consumers = [hr.Dataset.from_handle(handle, index) for index in range(2)]
        for consumer in consumers:
            values(consumer)
        iterators = [iter(consumer) for consumer in consumers]
        for iterator in iterators:
            values(iterator, 4)
        states = [iterator.state_dict() for iterator in iterators]
        rest = [values(iterator) for iterator in iterators]
        print(json.dumps([handle, states, rest, [values(consumer) for consumer in consumers]]))
        busy = iter(hr.Dataset.counter().map(abs, executor="ray").prefetch(10**9))
        next(busy)  # The exit must be clean all the same.
    """
    old_handle, states, rest, next_epoch = run_python(code)
    handle, consumers = share(Dataset.range(60).shuffle(20).batch(3), 2)
    here = restored(consumers[0], states[0])
    code = """
        from support import restored, values
        try:
            hr.Dataset.from_handle(sys.argv[1])
        except ValueError as error:
            stale = str(error)
        consumer = hr.Dataset.from_handle(sys.argv[2], 1)
        rest = values(restored(consumer, json.loads(sys.argv[3])))
        print(json.dumps([stale, rest, values(consumer)]))
    """
    stale, *there = run_python(code, args=[old_handle, handle, json.dumps(states[1])])
    assert "is stale: its Ray cluster does not answer" in stale
    assert there == [rest[1], next_epoch[1]] and len(rest[1]) == 6
    assert [values(here), values(consumers[0])] == [rest[0], next_epoch[0]]
    with pytest.raises(ValueError, match="this process uses another Ray cluster"):
        Dataset.from_handle(old_handle)


def test_node_stopped_mid_epoch_loses_no_row(tmp_path):
    code = """
        import time
        from headrace._core.workers.ray import cluster as ray_cluster
        from headrace._core.workers.map_executors import RayTasks
        import ray
        from ray.cluster_utils import Cluster

        options = {**ray_cluster.local_node_options(), "object_store_memory": 80 << 20}
        with ray_cluster.loopback_only():
            cluster = Cluster(enable_token_auth=False)
            cluster.add_node(num_cpus=1, _system_config={
                "health_check_initial_delay_ms": 0, "health_check_period_ms": 500,
            }, **options)
            doomed = cluster.add_node(num_cpus=2, **options)
            ray.init(cluster.address, log_to_driver=False)

        def work(x):
            time.sleep(0.05)
            return np.full(30_000, x), ray.get_runtime_context().get_node_id()

        try:
            widths, rows, stopped_at = [RayTasks().concurrency(None)], [], None
            for row, node in hr.Dataset.counter().map(work, executor="ray"):
                rows.append(int(row[-1]))
                if node == doomed.node_id and stopped_at is None:
                    cluster.remove_node(doomed, allow_graceful=False)
                    stopped_at = len(rows)
                if stopped_at and len(rows) == stopped_at + 60:
                    break
            while sum(node["Alive"] for node in ray.nodes()) > 1:
                time.sleep(0.1)
            with open(sys.argv[1], "w") as file:  # Ray prints its warnings to standard output.
                json.dump([rows, [*widths, RayTasks().concurrency(None)]], file)
        finally:
            ray.shutdown()
            cluster.shutdown()
    """
    result = finish(start_python(code, args=[tmp_path / "result"]), 90)
    assert result.returncode == 0, result.stderr
    rows, widths = json.loads((tmp_path / "result").read_text())
    assert rows == list(range(len(rows))) and len(rows) > 60
    assert widths == [6, 2]
