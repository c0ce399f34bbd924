"""What version 0.2 added to states and to saved folders. Never change or remove a pipeline."""

import contextlib
import json
from pathlib import Path

import numpy as np
from golden.pipelines import documents, failing
from golden.released import partitions, records, state_keys
from golden.restarts import FILES
from support import RowError, block_rows, fail_on, outcomes, saved, stream, values

import headrace as hr
import headrace.tensorflow as tf
from headrace import Dataset

FOLDER = Path(__file__).with_name("added")
STATES, UNFINISHED = FOLDER / "states.jsonl", FOLDER / "unfinished"
SNAPSHOT, CHECKPOINTS = FOLDER / "snapshot", FOLDER / "tensorflow"
FOLLOWING = 30


def mixture(rows):
    return Dataset.mix({"a": rows(9), "b": Dataset.range(100, 130)}, {"a": 1, "b": 1}, seed=1)


def in_files(count):
    return hr.TextLineDataset(FILES[:count]).map(int).repeat().batch(2)


def whole_batches():
    rows = Dataset.range(40).repeat().map(lambda n: np.full(n % 7 + 1, n))
    return rows.batch_by_tokens(20, buffer_size=7).shard_batches(2, 1, partitions=4)


def old_partitions():
    return partitions.plain().repeat().batch(8).shard_batches(1, 0, partitions=4)


# Each name is a tag or a key that its state holds. With the outcomes before the state.
PIPELINES = {
    "added files": (lambda: in_files(4).shard_batches(1, 0, partitions=2), 14),
    "batches dealt": (whole_batches, 5),
    "contents": (lambda: Dataset.from_tensor_slices(np.arange(20)).shuffle(5, seed=2), 5),
    "late": (lambda: failing().ignore_errors(), 2),
    "mix": (lambda: mixture(stream), 5),
    "pack": (lambda: documents(40).pack(9), 4),
    "switches": (old_partitions, 20),
    "turned": (lambda: mixture(Dataset.range).repeat(), 25),
}
# The pipelines that ran before a restart, and for how many outcomes.
_EARLIER = {
    "added files": (lambda: in_files(2).shard_batches(1, 0, partitions=2), 2),
    "late": (failing, 5),
    "pack": (lambda: documents(40).pack(7), 3),
}


def following(iterator):
    return list(map(repr, values(iterator, FOLLOWING)))


def _record(name):
    make, count = PIPELINES[name]
    optimize = name != "turned"  # By position there would be no bookmark.
    with block_rows(2), iter(make().with_options(hr.Options(optimize=optimize))) as iterator:
        if name == "switches":
            iterator.load_state_dict(records.read("partitions")["plain-files"]["states"]["first"])
        if name in _EARLIER:
            with iter(_EARLIER[name][0]()) as earlier:
                outcomes(earlier, _EARLIER[name][1])
                iterator.load_state_dict(saved(earlier), strict=False)
        outcomes(iterator, count)
        state = saved(iterator)
        assert f'"{name}"' in json.dumps(state).replace("\\", ""), state
        return {"name": name, "state": state, "following": following(iterator)}


def read_states():
    lines = STATES.read_text().splitlines() if STATES.exists() else ()
    return {record["name"]: record for record in map(json.loads, lines)}


def save(function, folder):
    state_keys.to_save(function).save(folder, version="golden")


def snapshot(function, folder):
    return state_keys.to_snapshot(function).snapshot(folder, version="golden")


def tensorflow_checkpoint():
    rows = tf.data.Dataset.range(20).shuffle(20, seed=3)
    rows = rows.map(lambda n: 100 * n + tf.random.uniform([], 0, 100, tf.int64, seed=4))
    generator = tf.random.Generator.from_seed(5)
    return tf.train.Checkpoint(rows=iter(rows), step=tf.Variable(0), generator=generator)


def tensorflow_steps(checkpoint, count):
    def step():
        drawn = checkpoint.generator.uniform([], 0, 100, tf.int32)
        return [int(checkpoint.step.assign_add(1)), int(next(checkpoint.rows)), int(drawn)]

    return [step() for _ in range(count)]


def store_missing():
    FOLDER.mkdir(exist_ok=True)
    missing = [_record(name) for name in sorted(PIPELINES.keys() - read_states().keys())]
    with STATES.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in missing)
    if not UNFINISHED.exists():
        with contextlib.suppress(RowError):
            save(lambda n: state_keys.element(fail_on(state_keys.FAILS_AT)(n)), UNFINISHED)
    if not SNAPSHOT.exists():
        snapshot(state_keys.element, SNAPSHOT)
    if not CHECKPOINTS.exists():
        tensorflow_steps(checkpoint := tensorflow_checkpoint(), 5)
        tf.train.CheckpointManager(checkpoint, CHECKPOINTS, 1).save()
        (CHECKPOINTS / "following.json").write_text(json.dumps(tensorflow_steps(checkpoint, 9)))
