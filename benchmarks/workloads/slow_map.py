"""A pure-Python function of about a millisecond a row, which threads cannot speed up.

Workers start in the warm-up epoch, and DataLoader's are persistent. Grain starts workers for each
iterator, so its epochs come from one iterator over `repeat`. Two bare processes over one show what
the machine can give, which is less than 2x on two hyperthreads of one core.

Ray is local, and its own processes share the cores with the work. Ray Data runs `map_batches` over
materialized blocks and shuffles in the consumer, with its usage collection off.
"""

import itertools
import multiprocessing
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.epochs import Batch, Epoch, measure_epochs
from benchmarks.peers import BARE_LOOP, DATALOADER, GRAIN, dataloader_epoch
from benchmarks.scaling import ON_RAY, RAY_DATA, Ratio, local_ray
from benchmarks.workload import HEADRACE, Contender, Measurement, Speedup, Workload, require

ROWS, BATCH_SIZE, PROCESSES = 3072, 32, 2
STEPS, FACTOR, MODULUS = 16_000, 171, 30_269
SERIAL, PEERS = "one thread", "peers' two processes"


def churn(number: Any) -> tuple[int, int]:
    state = int(number)
    for _ in range(STEPS):
        state = state * FACTOR % MODULUS
    return state, int(number)


def churn_batch(numbers: Any) -> Batch:
    states, labels = np.array([churn(number) for number in numbers]).T
    return states, labels


class Key:
    rows = shuffle_size = ROWS
    batch_size = BATCH_SIZE

    def identify(self, batch: Batch) -> NDArray[np.int64]:
        states, numbers = (np.asarray(column, np.int64) for column in batch)
        expected = numbers * pow(FACTOR, STEPS, MODULUS) % MODULUS
        require(np.array_equal(states, expected), "wrong results")
        return numbers


def timed(epoch: Epoch) -> Measurement:
    return measure_epochs(epoch, Key())


def headrace(calls: int | None = None, executor: Any = "thread") -> Measurement:
    import headrace as hr

    rows = hr.Dataset.range(ROWS).shuffle(ROWS, seed=0)
    dataset = rows.map(churn, calls, executor=executor).batch(BATCH_SIZE)
    return timed(lambda: dataset)


def headrace_on_ray() -> Measurement:
    with local_ray():
        return headrace(executor="ray")


class ChurnedRows:
    def __len__(self) -> int:
        return ROWS

    def __getitem__(self, index: int) -> tuple[int, int]:
        return churn(index)


def stack_rows(rows: list[tuple[int, int]]) -> Batch:
    states, labels = np.array(rows).T
    return states, labels


def dataloader(collate: Any = None) -> Measurement:
    return timed(dataloader_epoch(ChurnedRows(), BATCH_SIZE, workers=PROCESSES, collate=collate))


def grain(buffer_size: int) -> Measurement:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Grain reads its flags when it starts workers.
    # Each iterator starts new workers, so all the epochs come from one.
    batches = iter(
        grain.MapDataset.range(ROWS)
        .shuffle(seed=0)
        .repeat()
        .map(churn)
        .batch(BATCH_SIZE, batch_fn=stack_rows)
        .to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        .mp_prefetch(grain.MultiprocessingOptions(PROCESSES, per_worker_buffer_size=buffer_size))
    )
    try:
        return timed(lambda: itertools.islice(batches, ROWS // BATCH_SIZE))
    finally:
        batches.close()


def bare_loop(processes: int) -> Measurement:
    rng = np.random.default_rng(0)

    def numbers() -> Any:
        return rng.permutation(ROWS).reshape(-1, BATCH_SIZE).tolist()

    if processes == 1:
        return timed(lambda: map(churn_batch, numbers()))
    with multiprocessing.Pool(processes) as pool:
        return timed(lambda: pool.imap(churn_batch, numbers()))


def churn_block(block: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(("state", "id"), churn_batch(block["id"]), strict=True))


def ray_data(blocks: int) -> Measurement:
    with local_ray():
        from ray import data

        # The detector of hanging tasks would ask the dashboard, which is off.
        data.DataContext.get_current().issue_detectors_config.detectors = []
        source = data.range(ROWS, override_num_blocks=blocks).materialize()

        def epoch() -> Iterator[Batch]:
            # A buffer in the consumer is far cheaper than random_shuffle's exchange of blocks.
            for batch in source.map_batches(churn_block, batch_size=None).iter_batches(
                batch_size=BATCH_SIZE, local_shuffle_buffer_size=ROWS
            ):
                yield batch["state"], batch["id"]

        return timed(epoch)


ONE_LOOP = Contender(BARE_LOOP, "one process", partial(bare_loop, 1))
TWO_LOOPS = Contender(BARE_LOOP, "multiprocessing.Pool(2)", partial(bare_loop, PROCESSES))
ONE_THREAD = Contender(HEADRACE, "serial map", headrace, SERIAL)
THREADS = Contender(HEADRACE, "2 threads", partial(headrace, PROCESSES))
RAY = Contender(ON_RAY, "every core", headrace_on_ray)
RAY_PEERS = [Contender(RAY_DATA, f"map_batches, {n} blocks", partial(ray_data, n)) for n in (2, 8)]

WORKLOAD = Workload(
    description="3,072 numbers; full shuffle; about 1 ms of pure Python a row; batches of 32",
    contenders=[
        Contender(HEADRACE, "2 processes", partial(headrace, PROCESSES, "process")),
        ONE_THREAD,
        THREADS,
        ONE_LOOP,
        TWO_LOOPS,
        Contender(DATALOADER, "2 workers", dataloader, PEERS),
        Contender(
            DATALOADER, "2 workers, NumPy collate_fn", partial(dataloader, stack_rows), PEERS
        ),
        *(Contender(GRAIN, f"2 workers, buffer of {n}", partial(grain, n), PEERS) for n in (1, 4)),
        RAY,
        *RAY_PEERS,
    ],
    targets=[
        Speedup(1.8, SERIAL),
        Speedup(1, PEERS),
        Ratio("two bare processes over one (no headrace)", TWO_LOOPS, [ONE_LOOP]),
        Ratio("two threads over one", THREADS, [ONE_THREAD]),
        Ratio("on Ray", RAY, RAY_PEERS),
    ],
)
