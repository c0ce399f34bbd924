"""How much a loader slows an eager training loop, which wants the GIL all the time."""

import itertools
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from benchmarks import python_text
from benchmarks.peers import BARE_LOOP, DATALOADER
from benchmarks.workload import HEADRACE, Contender, Measurement, Metric, Speedup, Workload

LAYERS, WIDTH, WARM_UP_STEPS, STEPS = 144, 16, 15, 80
STEPS_PER_SECOND = Metric("steps/s", decimals=1)
READY, LOADERS = "ready batches", "DataLoader"


def train(batches: Iterable[Any]) -> Measurement:
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    embedding = torch.nn.Embedding(2 * python_text.VOCABULARY_SIZE, WIDTH)
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)]
    weights = [weight for module in (embedding, *layers) for weight in module.parameters()]
    optimizer, started = torch.optim.Adam(weights, 1e-4, foreach=False), 0.0
    for step, tokens in enumerate(itertools.islice(batches, WARM_UP_STEPS + STEPS), 1):
        hidden = embedding(torch.as_tensor(python_text.checked(tokens))).mean(1)
        for layer in layers:
            hidden = hidden + 0.01 * layer(hidden).tanh()
        optimizer.zero_grad()
        hidden.square().mean().backward()
        optimizer.step()
        if step == WARM_UP_STEPS:
            started = time.perf_counter()
    return {STEPS_PER_SECOND: STEPS / (time.perf_counter() - started)}


def headrace(buffer_size: int, executor: str = "thread") -> Measurement:
    with iter(python_text.batches().prefetch(buffer_size, executor=executor)) as batches:
        return train(batch["input_ids"] for batch in batches)


def ready() -> Measurement:
    batches = python_text.batches().take(WARM_UP_STEPS + STEPS)
    return train([batch["input_ids"] for batch in batches])


def dataloader() -> Measurement:
    from torch.utils.data import DataLoader, IterableDataset

    class Rows(IterableDataset[Any]):
        def __iter__(self) -> Iterator[Any]:
            return python_text.rows_by_hand()

    return train(DataLoader(Rows(), python_text.BATCH_SIZE, num_workers=1))


WORKLOAD = Workload(
    description="eager PyTorch steps, fed by JSON Lines, a Python filter and tokenizer, and pack",
    contenders=[
        Contender(HEADRACE, "prefetch in a process", partial(headrace, 2, "process")),
        Contender(HEADRACE, "prefetch on a thread", partial(headrace, 2)),
        Contender(HEADRACE, "no prefetch", partial(headrace, 0)),
        Contender(BARE_LOOP, "a list of batches", ready, READY),
        Contender(DATALOADER, "one worker", dataloader, LOADERS),
    ],
    targets=[Speedup(0.92, READY, STEPS_PER_SECOND), Speedup(1, LOADERS, STEPS_PER_SECOND)],
)
