"""From the meters of a run to its `Profile`."""

from time import perf_counter

from headrace._core.data import checks
from headrace._core.data.machine import format_bytes
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.partitions.exchange import Exchange
from headrace._core.ops.prefetch import Prefetch, WorkerPrefetch
from headrace._core.ops.ranks.shard_batches import ShardBatches
from headrace._core.plan.kept import Identity
from headrace._core.plan.node import Node
from headrace._core.planner import explain
from headrace._core.run.meter import Meter
from headrace._core.stats.account import Account
from headrace._core.stats.advice import advice
from headrace._core.stats.profile import Profile, SourceCount, Timing, advice_if_idle, duration
from headrace._core.stats.sources import sources_of


def report(plan: Node, lowered: Node, account: Account, steps: int) -> Profile:
    meters, elapsed = account.meters, perf_counter() - account.began if account.began else 0.0
    nodes = list({node.identity: node for node in plan.walk() if node.identity in meters}.values())
    running = {node.identity: node for node in lowered.walk()}
    has_workers = any(isinstance(node, WorkerPrefetch) for node in nodes)
    stages: dict[Identity, Timing] = {}
    for node in nodes:
        meter, runs = meters[node.identity], running.get(node.identity, node)
        seconds, rows = meter.tally.nanoseconds / 1e9, meter.tally.rows
        if not seconds and node.operator in ("take", "prefetch", "with_options"):
            rows = stages[node.inputs[0].identity].rows  # It has handed on its input's cursor.
        # These only wait for the stages before them, whose time is already counted.
        waits = isinstance(node, Prefetch) or (
            isinstance(runs, Exchange) and bool(runs.threads or has_workers)
        )
        waited = f"waited {duration(seconds)}" * waits
        remark = (runs if isinstance(node, Prefetch) else node).remark(plan.options)
        note = "; ".join(filter(None, [remark, _tuning(node, meter.most_buffered), waited]))
        own = 0.0 if waits else seconds
        stages[node.identity] = Timing(explain.label(node), own, rows, meter.most_buffered, note)
    slowest = max(nodes, key=lambda node: stages[node.identity].seconds)
    stage = stages[slowest.identity]
    words = advice_if_idle(steps, elapsed, account.waited) or advice(slowest, stage, nodes)
    partitions = max((n.partitions or 1 for n in nodes if isinstance(n, ShardBatches)), default=1)
    sources = {
        name: _count(node, running.get(node.identity, node), meters[node.identity], partitions)
        for node, name in sources_of(plan).values()
    }
    figures = steps, elapsed, account.first_wait
    return Profile(
        tuple(stages.values()), *figures, stage, words, waited=account.waited, sources=sources
    )


def _count(node: Node, runs: Node, meter: Meter, partitions: int) -> SourceCount:
    rows, length = meter.tally.rows, node.length or (runs.length if partitions == 1 else None)
    return SourceCount(rows, rows / length if length else meter.ends / partitions, meter.tokens)


def _tuning(node: Node, buffered: int) -> str:
    if isinstance(node, Map) and node.tuning:
        workers = node.tuning.workers
        return f"AUTOTUNE chose {f'{workers} threads' if workers else 'to run inline'}"
    if isinstance(node, Prefetch) and node.buffer_size == checks.AUTOTUNE:
        return f"AUTOTUNE held up to {format_bytes(buffered)}"
    return ""
