"""Train Keras on JAX from a pipeline written for tf.data. Kill it, and it goes on where it was.

    KERAS_BACKEND=jax python examples/keras_tf_data.py checkpoints

With `import tensorflow as tf` in place of the last import, the same file runs on TensorFlow.

The data is the UCI set of handwritten digits (CC BY 4.0) by E. Alpaydin and C. Kaynak. It comes
with `pip install scikit-learn`.
"""

import argparse
import hashlib
from pathlib import Path
from typing import Any

import keras
from sklearn.datasets import load_digits

import headrace.tensorflow as tf

TRAINING_ROWS, STEPS, SAVE_EVERY = 1_500, 600, 100


def write_records(path: Path) -> None:
    def integers(values: Any) -> Any:
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    with tf.io.TFRecordWriter(str(path)) as writer:
        for pixels, label in zip(*load_digits(return_X_y=True), strict=True):
            feature = {"pixels": integers(pixels.astype(int)), "label": integers([label])}
            example = tf.train.Example(features=tf.train.Features(feature=feature))
            writer.write(example.SerializeToString(deterministic=True))


def parse(record: Any) -> Any:
    features = {
        "pixels": tf.io.FixedLenFeature([8, 8, 1], tf.int64),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    row = tf.io.parse_single_example(record, features)
    return tf.cast(row["pixels"], tf.float32) / 16, row["label"]


def augment(image: Any, label: Any) -> Any:
    if tf.random.uniform(()) < 0.3:
        image = tf.image.random_crop(tf.image.resize_with_crop_or_pad(image, 8, 10), [8, 8, 1])
    return image + tf.random.normal(tf.shape(image), stddev=0.05), label


def digits(path: Path) -> tuple[Any, Any]:
    """Return the endless training batches, and one batch of all test rows."""
    rows = tf.data.TFRecordDataset(str(path)).map(parse)
    training = rows.take(TRAINING_ROWS).shuffle(TRAINING_ROWS).repeat()
    training = training.map(augment, num_parallel_calls=tf.data.AUTOTUNE).batch(32)
    # TensorFlow cannot save its random operations, and has to be told to go on without them.
    options = tf.data.Options()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    training = training.with_options(options)
    return training.prefetch(tf.data.AUTOTUNE), rows.skip(TRAINING_ROWS).batch(1_000)


def new_model() -> Any:
    hidden = [keras.layers.Flatten(), keras.layers.Dense(128, activation="relu")]
    model = keras.Sequential([keras.Input((8, 8, 1)), *hidden, keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy")
    return model


def train(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    tf.random.set_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    write_records(folder / "digits.tfrecord")
    training, test = digits(folder / "digits.tfrecord")

    batches, step = iter(training), tf.Variable(0)
    checkpoint = tf.train.Checkpoint(batches=batches, step=step)
    manager = tf.train.CheckpointManager(checkpoint, str(folder), max_to_keep=2)
    if manager.restore_or_initialize():
        print(f"Resumed at step {int(step)}", flush=True)
        model = keras.saving.load_model(folder / f"model-{int(step)}.keras")
    else:
        model = new_model()

    while step < STEPS:
        images, labels = next(batches)
        loss = model.train_on_batch(images.numpy(), labels.numpy())
        if step.assign_add(1) % SAVE_EVERY == 0:
            model.save(folder / f"model-{int(step)}.keras")  # Before the checkpoint that names it.
            manager.save()
            print(f"Step {int(step)}, loss {loss:.3f}", flush=True)

    images, labels = next(test.as_numpy_iterator())
    accuracy = (model.predict_on_batch(images).argmax(axis=1) == labels).mean()
    weights = hashlib.sha256(b"".join(part.tobytes() for part in model.get_weights()))
    print(f"Test accuracy {accuracy:.1%}, weights {weights.hexdigest()[:12]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoints", type=Path)
    train(parser.parse_args().checkpoints)
