"""States in torch.distributed.checkpoint, and ranks that agree through torch.distributed."""

import json

import numpy as np
import pytest
import torch.distributed.checkpoint as dcp
from support import finish, start_python, values

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

PIPELINES = {
    "plain": lambda: Dataset.range(40).shuffle(9).batch(2),
    "an epoch without seeds": lambda: Dataset.range(40).batch(2),
    "tagged bookmarks": lambda: Dataset.range(40).map(np.arange).pack(30),
    "ranks": lambda: Dataset.range(40).filter(bool).batch(4).shard_batches(2, 1).prefetch(2),
}


@pytest.mark.parametrize("build", PIPELINES.values(), ids=PIPELINES)
def test_any_iterator_is_saved_and_loaded_as_it_is(build, tmp_path):
    iterator, fresh = build().iterator(epoch=2), iter(build())
    values(iterator, 3)
    dcp.save({"data": iterator}, checkpoint_id=tmp_path)
    dcp.load({"data": fresh}, checkpoint_id=tmp_path)
    assert (fresh.epoch, fresh.position, values(fresh)) == (2, 3, values(iterator))


def test_any_rank_needs_no_process_group():
    assert (hr.torch.any_rank(True), hr.torch.any_rank(False)) == (True, False)


RANK = """
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    import itertools, warnings, torch.distributed as dist, torch.distributed.checkpoint as dcp

    folder, (ranks, rank, steps) = sys.argv[1], map(int, sys.argv[2:])
    dist.init_process_group("gloo", f"file://{folder}/meet{ranks}", world_size=ranks, rank=rank)
    warnings.filterwarnings("error", ".*no bookmark")
    rows = hr.TextLineDataset(f"{folder}/rows.txt").map(int).filter(lambda n: n < 30 or n % 9 == 0)

    def batches():
        shuffled = rows.shuffle(4, seed=1).batch(6)
        own = shuffled.shard_batches(ranks, rank, "pad", partitions=6, agree=hr.torch.any_rank)
        return own.prefetch(3)

    state = {"iterator": iter(batches()), "loader": batches().to_torch()}
    if ranks == 3:
        dcp.load(state, checkpoint_id=f"{folder}/state")
    passes = [iter(each) for each in state.values()]
    seen = [[x[mask].tolist() for x, mask in itertools.islice(each, steps)] for each in passes]
    if ranks == 2:
        dcp.save(state, checkpoint_id=f"{folder}/state")
    dist.destroy_process_group()
    print(json.dumps(seen))
"""


def test_a_finite_pass_goes_from_two_ranks_through_a_checkpoint_to_three(tmp_path):
    (tmp_path / "rows.txt").write_text("".join(f"{n:02}\n" for n in range(90)))

    def run(ranks, steps):
        started = [start_python(RANK, args=[tmp_path, ranks, rank, steps]) for rank in range(ranks)]
        results = [finish(process, 150) for process in started]
        assert [r.returncode for r in results] == [0] * ranks, [r.stderr for r in results]
        return [json.loads(result.stdout.splitlines()[-1]) for result in results]  # Gloo prints.

    before, after = run(2, 4), run(3, 99)
    for kind in range(2):
        assert [len(rank[kind]) for rank in after] == [11] * 3
        seen = [row for rank in before + after for step in rank[kind] for row in step]
        assert sorted(seen) == [*range(30), *range(36, 90, 9)]
