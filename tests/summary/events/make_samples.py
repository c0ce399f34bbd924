"""Write the sample logs beside this file. Needs TensorFlow and TensorBoard.

Each run has 20 scalars, a histogram, and every kind of graph three times. Every large constant
repeats the bytes `DATA`, so a test can search for what is left of them.
"""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
# TensorFlow would store a constant of equal values as one value.
TABLE = np.frombuffer(b"DATAdata" * 300, np.float32).reshape(20, 30)
GRAPH_STEPS = (0, 5, 10)


def make_model():
    @tf.function(autograph=False)
    def lookup(x):
        return x + tf.reduce_sum(x * tf.constant(TABLE, name="inner_table"))

    @tf.function(autograph=False)
    def model(x):
        words = tf.constant([b"DATA", b"data"] * 150, name="words")
        x += tf.cast(tf.strings.length(words)[tf.cast(x, tf.int32)], tf.float32)
        x = tf.reduce_sum(x * tf.constant(TABLE, name="top_table"))
        return lookup(x) * tf.constant(2.0, name="small")

    return model


def write_tf1(folder):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, (), name="x")
        out = make_model().python_function(x)
        scalar, histogram = v1.summary.scalar("loss", x), v1.summary.histogram("weights", x)
        traced = v1.RunMetadata()
        options = v1.RunOptions(output_partition_graphs=True)
        session.run(out, {x: 1}, options=options, run_metadata=traced)
        with v1.summary.FileWriter(str(folder)) as writer:
            for step in range(20):
                if step in GRAPH_STEPS:
                    writer.add_graph(graph, step)
                    writer.add_meta_graph(v1.train.export_meta_graph(graph=graph), step)
                    writer.add_run_metadata(traced, f"step{step}", step)
                writer.add_summary(session.run(scalar, {x: 1 / (step + 1)}), step)
            writer.add_summary(session.run(histogram, {x: 1}), 19)


def write_tf2(folder):
    x = tf.constant(1.0)
    graph = make_model().get_concrete_function(x).graph
    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        for step in range(20):
            if step in GRAPH_STEPS:
                tf.summary.graph(graph)
                tf.summary.trace_on(graph=True, profiler=False)
                make_model()(x)  # A function that has already run leaves no graph in a trace.
                tf.summary.trace_export("trace", step=step)
            tf.summary.scalar("loss", 1 / (step + 1), step=step)
        tf.summary.histogram("weights", np.arange(10.0), step=19)
    writer.close()


if __name__ == "__main__":
    for name, write in {"tf1": write_tf1, "tf2": write_tf2}.items():
        run = Path(__file__).parent / "logs" / name
        shutil.rmtree(run, ignore_errors=True)
        write(run)
        (written,) = run.iterdir()
        written.rename(run / "events.out.tfevents.0.sample")
