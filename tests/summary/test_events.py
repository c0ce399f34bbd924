"""`headrace events` and `summary.slim`, judged by TensorBoard's protos, loader and graph plugin."""

import gzip
import io
import os
import random
import shutil
import sys
import tracemalloc
from pathlib import Path

import pytest
from google.protobuf import text_format
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.compat.proto.config_pb2 import RunMetadata
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.graph.graphs_plugin import GraphsPlugin

import headrace as hr
from headrace._core.data import _native
from headrace.cli import main
from headrace.summary import scanning, slim, slimming
from headrace.summary.constants import strip_graph
from headrace.summary.usage import measure

SAMPLES = Path(__file__).parent / "events" / "logs"
NAME = "events.out.tfevents.0.sample"


@pytest.fixture
def logs(tmp_path):
    return Path(shutil.copytree(SAMPLES, tmp_path / "logs"))


@pytest.fixture
def headrace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["headrace", "events", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def slimmed(tmp_path):
    """Slims events or raw bytes, and returns the new records and the report."""

    def run(events):
        (tmp_path / NAME).write_bytes(events if isinstance(events, bytes) else framed(events))
        report = slim(tmp_path / NAME, tmp_path / "out", overwrite=True)
        return records(tmp_path / "out" / NAME), report

    return run


def encoded(events):
    return [event if isinstance(event, bytes) else event.SerializeToString() for event in events]


def framed(events):
    return b"".join(map(_native.frame_tfrecord, encoded(events)))


def records(path):
    return list(hr.TFRecordDataset(str(path)))


def tree(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def graph(name="table", data=b"DATA" * 1000):
    made = GraphDef()
    tensor = made.node.add(name=name, op="Const").attr["value"].tensor
    tensor.dtype, tensor.tensor_content = 4, data
    tensor.tensor_shape.dim.add(size=len(data))
    return made


def graph_event(*arguments, step=0):
    return Event(wall_time=1, step=step, graph_def=graph(*arguments).SerializeToString())


def scalars(count):
    values = [{"tag": "loss", "simple_value": 1}]
    return [Event(wall_time=1, step=step, summary={"value": values}) for step in range(count)]


def graph_summary(message, plugin, tag="t"):
    event = Event(wall_time=1, step=300)
    value = event.summary.value.add(tag=tag, tensor={"string_val": [message.SerializeToString()]})
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin
    return event


def shown_graphs(folder):
    multiplexer = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(folder))
    multiplexer.Reload()
    provider = data_provider.MultiplexerDataProvider(multiplexer, str(folder))
    plugin, request = GraphsPlugin(TBContext(data_provider=provider)), context.RequestContext()
    info, shown = plugin.info_impl(request, ""), {}
    for run, item in info.items():
        tags = [tag for tag, has in item["tags"].items() if has["op_graph"]]
        for tag in tags + [None] * item["run_graph"]:
            body, _ = plugin.graph_impl(request, run, tag, False, "")
            shown[run, tag] = text_format.Parse(body, GraphDef())
    return info, shown


def test_tensorboard_shows_the_same_graphs_without_their_data(logs, tmp_path):
    report = slim(logs, tmp_path / "out")
    assert report.problems == [] and report.graphs_dropped == 6
    (info, before), (new_info, after) = shown_graphs(logs), shown_graphs(tmp_path / "out")
    assert info == new_info and set(after) == {("tf1", None), ("tf2", None), ("tf2", "trace")}
    for key, original in before.items():
        nodes = {node.name: node for node in after[key].node}
        table = nodes["top_table"].attr["value"].tensor
        assert table.dtype == 1 and [dim.size for dim in table.tensor_shape.dim] == [20, 30]
        assert nodes["top_table"].attr["_too_large_attrs"].list.s == [b"value"]
        assert nodes["small"].attr["value"].tensor.float_val == [2]
        strip_graph(original)
        assert original == after[key]


@pytest.mark.parametrize("chunk", [64, 1000, 1 << 19])
@pytest.mark.parametrize("run", ["tf1", "tf2"])
def test_only_records_with_constants_change(run, chunk, slimmed, monkeypatch):
    monkeypatch.setattr(scanning, "_CHUNK_BYTES", chunk)
    before = records(SAMPLES / run / NAME)
    after, _ = slimmed(before)
    plain = [record for record in before if b"DATA" not in record]
    assert len(plain) == 22 and [record for record in after if record in before] == plain
    assert len(after) == 22 + {"tf1": 5, "tf2": 4}[run] and b"DATA" not in b"".join(after)


def test_layout_is_kept_the_input_is_not_touched_and_a_second_pass_changes_nothing(logs, tmp_path):
    (logs / "tf1" / "empty").mkdir()
    (logs / "tf2" / "checkpoint").write_bytes(b"DATA" * 1000)
    (logs / "tf2" / "new.tfevents").touch()
    before = tree(logs)
    assert slim(logs, tmp_path / "once").other_files == 1
    again = slim(tmp_path / "once", tmp_path / "twice")
    once = tree(tmp_path / "once")
    assert tree(logs) == before and once.keys() == before.keys()
    assert once[Path("tf2/checkpoint")] == b"DATA" * 1000 and tree(tmp_path / "twice") == once
    assert (again.constants_stripped, again.graphs_dropped, again.problems) == (0, 0, [])


@pytest.mark.parametrize(
    "attribute, kept",
    [
        *(
            ({"tensor": {"dtype": 3, name: [value] * 2000}}, {"tensor": {"dtype": 3}})
            for name, value in {
                "float_val": 1,
                "int64_val": -1,
                "half_val": 1,
                "bool_val": True,
                "string_val": b"",
                "variant_val": {"type_name": "x"},
            }.items()
        ),
        ({"s": b"x" * 2000}, {"s": b""}),
        ({"list": {"f": [1] * 2000}}, {"list": {}}),
        ({"list": {"s": [b"word"] * 2000}}, {"list": {}}),
        (
            {"list": {"tensor": [{"dtype": 1, "float_val": [1] * 100}] * 9}},
            {"list": {"tensor": [{"dtype": 1}] * 9}},
        ),
        (
            {"func": {"name": "f", "attr": {"a": {"s": b"x" * 2000}}}},
            {"func": {"name": "f", "attr": {"a": {"s": b""}}}},
        ),
    ],
)
def test_every_encoding_is_stripped(attribute, kept):
    def holding(value, marks):
        shapes = {"list": {"shape": [{"dim": [{"size": 3}]}] * 500}}
        attributes = {"a": value, "shapes": shapes, "_too_large_attrs": {"list": {"s": marks}}}
        node = {"name": "n", "attr": attributes}
        return GraphDef(node=[node], library={"function": [{"node_def": [node]}]})

    made = holding(attribute, [b"earlier"])
    strip_graph(made)
    assert made == holding(kept, [b"a", b"earlier"])


def test_every_holder_of_graphs_is_stripped(slimmed):
    def events(g):
        stages = {"pre_optimization_graph": g, "post_optimization_graph": g}
        functions = [{"partition_graphs": [g], **stages}]
        run = RunMetadata(partition_graphs=[g], function_graphs=functions)
        tagged = {"tag": "x", "run_metadata": run.SerializeToString(deterministic=True)}
        return [
            Event(meta_graph_def=MetaGraphDef(graph_def=g).SerializeToString()),
            Event(tagged_run_metadata=tagged),
            graph_summary(g, "graphs", "a"),
            graph_summary(run, "graph_run_metadata", "b"),
            graph_summary(run, "graph_run_metadata_graph", "c"),
            graph_summary(run, "graph_tagged_run_metadata", "d"),
        ]

    text = graph_summary(graph(), "text", "e")
    after, report = slimmed([*events(graph()), text])
    assert report.constants_stripped == 18 and after[-1:] == encoded([text])
    assert len(after) == 7 and b"DATA" not in b"".join(after[:-1])


@pytest.mark.parametrize("tag", ["t", "even", "odd tag", "long" * 40])
def test_a_later_value_need_not_name_its_plugin(tag, slimmed):
    later = graph_summary(graph("other"), None, tag)
    mixed = graph_summary(graph("other"), None, tag)
    mixed.summary.value.add(tag="loss", simple_value=3)
    after, _ = slimmed([*scalars(20), graph_summary(graph(), "graphs", tag), later, mixed])
    assert len(after) == 23 and b"DATA" not in b"".join(after)
    assert [value.tag for value in Event.FromString(after[-1]).summary.value] == ["loss"]


@pytest.mark.parametrize("step", [0, 1, 5376, 2**48, 2**49, -1])
def test_only_a_repeat_of_the_previous_graph_is_dropped(step, slimmed):
    a, b = graph_event("a", b"1", step=step), graph_event("b", b"1", step=step)
    restart = Event(wall_time=1, step=step, session_log={"status": SessionLog.START})
    after, _ = slimmed([*scalars(20), a, a, b, a, restart, a, a, *scalars(2)])
    assert after == encoded([*scalars(20), a, b, a, restart, a, *scalars(2)])


def test_a_record_over_the_kernels_limit_is_still_checked(slimmed, monkeypatch):
    find = _native.find_tfrecords

    def with_a_low_limit(data, *arguments):
        too_long = int.from_bytes(data[:8], "little") > 2000
        return (*find(b"", *arguments)[:3], "size") if too_long else find(data, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(_native, "find_tfrecords", with_a_low_limit)
        patch.setattr(scanning, "_CHUNK_BYTES", 1000)
        data = framed([graph_event()])
        after, report = slimmed(data.replace(b"DATA", b"data", 1) + data + framed(scalars(1)))
    assert len(after) == 2 and report.constants_stripped == len(report.problems) == 1


def test_graphs_are_compared_after_stripping(slimmed):
    after, _ = slimmed([graph_event("a", data) for data in (b"1" * 2000, b"2" * 2000, b"2" * 3000)])
    assert len(after) == 2


def test_a_cut_at_any_byte_loses_only_the_last_record(slimmed):
    events = scalars(3)
    for size in range(len(framed(events[:2])) + 1, len(framed(events))):
        after, report = slimmed(framed(events)[:size])
        assert after == encoded(events[:2]) and "is cut" in report.problems[0]


def test_damage_at_any_byte_loses_only_its_record(slimmed):
    events = scalars(3)
    start, end = len(framed(events[:1])), len(framed(events[:2]))
    for at in range(start, end):
        data = bytearray(framed(events))
        data[at] ^= 0x40
        after, report = slimmed(bytes(data))
        assert after == encoded(events[::2]) and len(report.problems) == 1
        assert f"offset {start}: {end - start} damaged bytes" in report.problems[0]


def test_what_cannot_be_understood_is_kept_and_reported(slimmed, tmp_path):
    events = [Event(graph_def=b"\x0a\x01\xff"), b"\xff\xff", *scalars(1)]
    after, report = slimmed(events)
    assert after == encoded(events) and len(report.problems) == 2
    archive = tmp_path / "tfevents.gz"
    archive.write_bytes(gzip.compress(framed(events)))
    assert "copied unchanged" in slim(archive, tmp_path / "out").problems[-1]
    assert (tmp_path / "out" / archive.name).read_bytes() == archive.read_bytes()


def test_garbled_events_do_not_crash_it(slimmed, tmp_path):
    rng, garbled = random.Random(0), []
    originals = records(SAMPLES / "tf1" / NAME) + records(SAMPLES / "tf2" / NAME)
    for record in map(bytearray, rng.choices(originals, k=1500)):
        record[rng.randrange(min(len(record), rng.choice([40, 400, 10**6])))] = rng.randrange(256)
        garbled.append(bytes(record))
    after, report = slimmed(garbled)
    assert report.problems and len(after) == len(garbled) - report.graphs_dropped
    usage = measure(str(tmp_path / NAME))
    assert sum(tally.bytes for tally in usage.parts.values()) == len(framed(garbled))


@pytest.mark.parametrize("out", ["logs", "logs/new/deeper", "link", "link/new", "trap", "outside"])
def test_the_input_is_never_the_output(out, logs, tmp_path):
    (tmp_path / "link").symlink_to(logs)
    (tmp_path / "trap").mkdir()
    (tmp_path / "trap" / "tf1").symlink_to(logs / "tf2")
    (tmp_path / "outside").mkdir()
    (logs / "linked").symlink_to(tmp_path / "outside")
    before = tree(tmp_path)
    with pytest.raises(ValueError, match="would change the input"):
        slim(logs, tmp_path / out, overwrite=True)
    with pytest.raises(ValueError, match="would change the input"):
        slim(logs / "tf1" / NAME, logs / "tf1", overwrite=True)
    assert tree(tmp_path) == before


def test_loops_pipes_and_dead_links_are_reported(logs, tmp_path):
    (logs / "loop").symlink_to(logs)
    (logs / "dead").symlink_to("nowhere")
    os.mkfifo(logs / "pipe")
    report = slim(logs, tmp_path / "out")
    assert len(report.problems) == 3 and sorted(os.listdir(tmp_path / "out")) == ["tf1", "tf2"]


def test_an_interrupted_file_leaves_the_old_one(logs, tmp_path, monkeypatch):
    slim(logs, tmp_path / "out")
    before = tree(tmp_path / "out")

    def interrupted(*arguments):
        yield next(scanning.sound_records(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(scanning, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(slimming, "sound_records", interrupted)
    with pytest.raises(KeyboardInterrupt):
        slim(logs, tmp_path / "out", overwrite=True)
    assert tree(tmp_path / "out") == before


def test_memory_follows_the_largest_record(tmp_path):
    size = 4_000_000
    (tmp_path / NAME).write_bytes(framed([graph_event("a", bytes(size))] * 8))
    tracemalloc.start()
    slim(tmp_path / NAME, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 2 * size


def test_a_terminal_gets_a_progress_bar(logs, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    slim(logs, tmp_path / "quiet", progress=False)
    assert sys.stderr.getvalue() == ""
    slim(logs, tmp_path / "out")
    assert "kB" in sys.stderr.getvalue()


def test_du_accounts_for_every_byte(logs, headrace):
    usage = measure(str(logs))
    size = sum(path.stat().st_size for path in logs.glob("*/*"))
    assert sum(tally.bytes for tally in usage.parts.values()) == usage.events.bytes == size
    assert usage.parts["scalars", "loss"].count == 40 and usage.parts["graph_def", ""].count == 6
    code, out, _ = headrace("du", "logs")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0 and "/inner_table" in out and "string[300]" in out
    for start in ("top_table float32[20, 30]", "graph_run_metadata_graph trace 3"):
        assert any(line.startswith(start) for line in lines)
    assert "see them with --top" in headrace("du", "logs", "--top", "1")[1]


def test_commands_report_damage_in_their_exit_code(logs, headrace):
    code, out, _ = headrace("slim", "logs", "--out", "out")
    assert code == 0 and "dropped 6 repeated graphs" in out
    with open(logs / "tf1" / NAME, "ab") as file:
        file.write(b"cut")
    for arguments in (["du", "logs"], ["slim", "logs", "--out", "out", "--overwrite"]):
        code, out, err = headrace(*arguments)
        assert code == 1 and "2 event files" in out and "is cut" in err


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("du missing", "missing: No such file"),
        ("du taken/tf1", "holds no event files"),
        ("du notes", "is not an event file"),
        ("slim logs --out notes", "is not a folder"),
        ("slim logs --out logs/slim", "would change the input"),
        ("slim logs --out taken", "--overwrite"),
    ],
)
def test_errors_are_one_line(arguments, message, logs, tmp_path, headrace):
    (tmp_path / "notes").write_text("not events")
    (tmp_path / "taken" / "tf1").mkdir(parents=True)
    shutil.copytree(logs / "tf2", tmp_path / "taken" / "tf2")
    before = tree(tmp_path)
    code, out, err = headrace(*arguments.split())
    assert (code, out, err.count("\n")) == (1, "", 1) and message in err
    assert tree(tmp_path) == before


def test_a_url_is_not_taken_for_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with hr.summary.FileWriter("logs") as writer:
        writer.add_scalar("loss", 1.0, 0)
    with pytest.raises(ValueError, match="out must be a local folder"):
        hr.summary.slim("logs", "memory://slim")
