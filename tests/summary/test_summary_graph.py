"""add_graph, judged by TensorBoard's own loader."""

import functools
import os

import numpy as np
import pyarrow as pa
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.graph_pb2 import GraphDef

import headrace as hr
from headrace import Dataset


@pytest.fixture
def draw(tmp_path):
    def draw(graph, **options):
        """The nodes as TensorBoard loads them, and the size of the file."""
        with hr.summary.FileWriter(tmp_path) as writer:
            writer.add_graph(graph, **options)
        nodes = EventAccumulator(writer.path).Reload().Graph().node
        names = {node.name for node in nodes}
        assert len(names) == len(nodes)
        assert {name for node in nodes for name in node.input} <= names
        assert os.path.getsize(writer.path) < 20_000
        return nodes, os.path.getsize(writer.path)

    return draw


def test_operators_shapes_and_types_but_no_contents(draw):
    ds = Dataset.from_tensor_slices({"x": np.zeros((9, 3), np.uint8), "s": ["secret"] * 9})
    nodes, _ = draw(ds.map(lambda row: row["x"] / np.float32(2), name="half it").batch(4))
    assert [node.name for node in nodes] == ["0_from_tensor_slices", "1_half_it", "2_batch"]
    assert nodes[0].attr["element['x']"].s == b"uint8[3]"
    assert nodes[2].attr["element"].s == b"float32[?,3]"
    assert [dim.size for dim in nodes[2].attr["_output_shapes"].list.shape[0].dim] == [-1, 3]
    assert nodes[2].input == ["1_half_it"]
    assert "secret" not in str(nodes)


def test_size_does_not_follow_the_data(draw):
    small, large = (
        draw(Dataset.from_tensor_slices(np.ones((rows, 1000), np.uint8)).shuffle(9).batch(8))[1]
        for rows in (1, 50_000)
    )
    assert abs(large - small) < 50


def test_wide_long_and_branching_pipelines_stay_small(draw):
    wide = Dataset.from_tensor_slices({f"{'é' * 300}{n}": np.ones(4) for n in range(300)})
    assert draw(wide.batch(2))[0][-1].attr["components"].s.startswith(b"300,")
    for _ in range(140):
        wide = wide.take(4, name="n" * 5000)
    assert draw(wide)[0][-1].op == "take"
    parts = functools.reduce(Dataset.concatenate, [Dataset.range(n) for n in range(1000)])
    assert draw(parts)[0][-2].name.startswith("992_more")
    shared = Dataset.range(3)
    for _ in range(60):
        shared = shared.concatenate(shared).take(3)
    assert draw(shared)[0][-1].op == "take"


def test_the_epoch_is_not_used_up(draw):
    drawn, fresh = (Dataset.range(50).shuffle(50, seed=1).map(abs).cache().map(abs) for _ in "ab")
    assert draw(drawn)[0][-1].attr["element"].s == b"int64[]"
    assert list(drawn) == list(fresh)


def test_one_shot_sources_are_not_touched(draw):
    first, second, third = (iter(range(5)) for _ in "abc")
    batches = [pa.record_batch({"n": [n]}) for n in range(5)]
    stream = pa.RecordBatchReader.from_batches(batches[0].schema, batches)
    for ds in (
        Dataset.from_generator(lambda: first),
        Dataset.from_generator(lambda: second, output_signature=hr.TensorSpec((), int)),
        Dataset.range(1).flat_map(lambda _: Dataset.from_generator(lambda: third)),
        Dataset.from_arrow(stream).shuffle(5).map(lambda row: row["n"]),
    ):
        assert b"unknown" in draw(ds.map(abs).batch(1))[0][-1].attr["element"].s
        assert sorted(ds) == list(range(5))


def test_functions_run_no_more_than_needed(draw):
    calls = []

    def mapped():
        return Dataset.range(1000).map(lambda n: calls.append(n) or n)

    draw(mapped().batch(10), run_functions=False)
    assert calls == []
    draw(mapped().filter(lambda n: n > 900).shuffle(100).map(abs).batch(10).prefetch(2))
    assert calls == [0]
    forced = mapped().filter(lambda n: n > 900).map(abs)
    assert draw(forced, run_functions=True)[0][-1].attr["element"].s == b"int64[]"


def test_a_failing_pipeline_is_still_drawn(draw):
    nodes, _ = draw(Dataset.range(3).map(lambda n: 1 // 0))
    assert b"ZeroDivisionError" in nodes[-1].attr["element"].s


def test_a_graph_def_loses_its_constants_only_in_the_log(draw):
    shape = {"dim": [{"size": 10**6}]}
    tensor = {"dtype": "DT_UINT8", "tensor_shape": shape, "tensor_content": bytes(10**6)}
    graph = GraphDef(node=[{"name": "c", "op": "Const", "attr": {"value": {"tensor": tensor}}}])
    before = graph.SerializeToString()
    for given in (graph, before):
        assert draw(given)[0][0].attr["value"].tensor.tensor_shape.dim[0].size == 10**6
    assert graph.SerializeToString() == before


def test_only_a_changed_graph_is_written_again(tmp_path):
    with hr.summary.FileWriter(tmp_path) as writer:
        for size in (2, 2, 3, 3, 2):
            writer.add_graph(Dataset.range(9).shuffle(9).map(abs).batch(size))
    assert sum(event.HasField("graph_def") for event in hr.summary.read_events(tmp_path)) == 3
