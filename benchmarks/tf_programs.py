"""Input pipelines as TensorFlow's users write them. Each takes the module to run on as `tf`."""

import wave
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.photographs import jpeg_files, jpeg_folder
from benchmarks.workload import cached_file

VOCABULARY = [f"word{number}" for number in range(5_000)]
MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]


def _records(name: str, examples: Any) -> str:
    def write(path: Path) -> None:
        import headrace as hr

        with hr.io.TFRecordWriter(path) as writer:
            for example in examples(np.random.default_rng(0)):
                writer.write(hr.io.serialize_example(example))

    return str(cached_file(f"unchanged-{name}.tfrecord", write))


def _photographs(rng: Any) -> Any:
    for row, data in enumerate(jpeg_files(256)):
        corners = np.sort(rng.random((rng.integers(1, 9), 2, 2), np.float32), axis=1)
        classes = rng.integers(80, size=len(corners))
        yield {"image": data, "label": row % 10, "boxes": corners.ravel(), "classes": classes}


def _reviews() -> str:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        endings = [" "] * 12 + [", ", ". ", "! ", ".<br /> "]
        with path.open("w") as file:
            for length in rng.integers(10, 120, 6_000):
                words = (VOCABULARY[n % 5_000].title() for n in rng.zipf(1.2, length))
                print(*map(str.__add__, words, rng.choice(endings, length)), sep="", file=file)

    return str(cached_file("unchanged-reviews.txt", write))


def _table() -> str:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        with path.open("w") as file:
            print("label,city," + ",".join(f"x{n}" for n in range(10)), file=file)
            for row, values in enumerate(rng.random((40_000, 10)).round(4)):
                print(row % 2, f"city{row % 37}", *values, sep=",", file=file)

    return str(cached_file("unchanged-table.csv", write))


def _tokens(rng: Any) -> Any:
    for length in rng.integers(100, 900, 2_000):
        yield {"tokens": rng.integers(2, 32_000, length)}


def cifar(tf: Any) -> Any:
    images = np.random.default_rng(0).integers(256, size=(5_120, 32, 32, 3), dtype=np.uint8)

    def augment(image: Any, label: Any) -> Any:
        image = tf.cast(image, tf.float32) / 255.0
        image = tf.image.resize_with_crop_or_pad(image, 40, 40)
        image = tf.image.random_crop(image, [32, 32, 3])
        image = tf.image.random_flip_left_right(image)
        return image, tf.one_hot(label, 10)

    rows = tf.data.Dataset.from_tensor_slices((images, np.arange(len(images)) % 10))
    return rows.shuffle(5_120).map(augment, num_parallel_calls=tf.data.AUTOTUNE).batch(128)


def imagenet(tf: Any) -> Any:
    def prepare(record: Any) -> Any:
        features = {
            "image": tf.io.FixedLenFeature([], tf.string),
            "label": tf.io.FixedLenFeature([], tf.int64),
        }
        row = tf.io.parse_single_example(record, features)
        begin, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(row["image"]),
            tf.zeros([0, 0, 4]),
            area_range=(0.08, 1.0),
            min_object_covered=0,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([begin[:2], size[:2]], 0)
        image = tf.io.decode_and_crop_jpeg(row["image"], window, channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, [224, 224]))
        return (image - tf.constant(MEAN)) / tf.constant(STD), row["label"]

    rows = tf.data.TFRecordDataset(_records("photographs", _photographs)).shuffle(256)
    return rows.map(prepare, num_parallel_calls=tf.data.AUTOTUNE).batch(32)


def folder(tf: Any) -> Any:
    def load(path: Any) -> Any:
        name = tf.strings.split(path, "/")[-1]
        label = tf.strings.to_number(tf.strings.substr(name, 0, 4), tf.int32) % 5
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.image.resize(image, [180, 180]) / 255.0, label

    files = tf.data.Dataset.list_files(str(jpeg_folder() / "0[01]*.jpg"))
    return files.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(32)


def detection(tf: Any) -> Any:
    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "boxes": tf.io.VarLenFeature(tf.float32),
        "classes": tf.io.VarLenFeature(tf.int64),
    }

    def prepare(record: Any) -> Any:
        row = tf.io.parse_single_example(record, features)
        image = tf.io.decode_jpeg(row["image"], channels=3)
        boxes = tf.reshape(tf.sparse.to_dense(row["boxes"]), [-1, 4])
        if tf.random.uniform(()) > 0.5:
            image = tf.image.flip_left_right(image)
            boxes = tf.stack([boxes[:, 0], 1 - boxes[:, 3], boxes[:, 2], 1 - boxes[:, 1]], axis=-1)
        shape = tf.cast(tf.shape(image)[:2], tf.float32)
        shape = shape * (320.0 / tf.reduce_max(shape))
        image = tf.image.resize(image, tf.cast(shape, tf.int32))
        image = tf.image.pad_to_bounding_box(image, 0, 0, 320, 320)
        boxes = boxes * tf.tile(shape, [2])
        is_large = tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], axis=-1) > 64
        classes = tf.sparse.to_dense(row["classes"])
        return image, tf.boolean_mask(boxes, is_large), tf.boolean_mask(classes, is_large)

    rows = tf.data.TFRecordDataset(_records("photographs", _photographs))
    rows = rows.map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
    return rows.padded_batch(16, ([320, 320, 3], [8, 4], [8]))


def text(tf: Any) -> Any:
    ids = tf.range(len(VOCABULARY), dtype=tf.int64)
    table = tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(VOCABULARY, ids), 1)

    def encode(line: Any) -> Any:
        line = tf.strings.regex_replace(tf.strings.lower(line), "<br />", " ")
        line = tf.strings.regex_replace(line, "[,.!?]", "")
        return table.lookup(tf.strings.split(line))[:100]

    lines = tf.data.TextLineDataset(_reviews()).filter(lambda line: tf.strings.length(line) > 0)
    return lines.shuffle(1_000).map(encode, tf.data.AUTOTUNE).padded_batch(64, [100])


def ragged(tf: Any) -> Any:
    def encode(lines: Any) -> Any:
        ids = tf.strings.to_hash_bucket_fast(tf.strings.split(lines), 20_000)[:, :62] + 3
        marks = tf.ones([ids.nrows(), 1], tf.int64)
        ids = tf.concat([marks, ids, 2 * marks], axis=1)
        return ids[:, :-1].to_tensor(shape=[None, 63]), ids[:, 1:].to_tensor(shape=[None, 63])

    return tf.data.TextLineDataset(_reviews()).shuffle(1_000).batch(64).map(encode)


def tables(tf: Any) -> Any:
    def prepare(features: Any, label: Any) -> Any:
        city = tf.one_hot(tf.strings.to_hash_bucket_fast(features.pop("city"), 16), 16)
        return tf.concat([tf.stack(list(features.values()), axis=1), city], axis=1), label

    read = tf.data.experimental.make_csv_dataset
    return read(_table(), 256, label_name="label", num_epochs=1).map(prepare)


def windows(tf: Any) -> Any:
    series = np.random.default_rng(0).random((4_000, 8), np.float32)
    rows = tf.data.Dataset.from_tensor_slices(series).window(25, shift=1, drop_remainder=True)
    rows = rows.flat_map(lambda window: window.batch(25))
    return rows.map(lambda window: (window[:-1], window[-1, 0])).shuffle(1_000).batch(64)


def spans(tf: Any) -> Any:
    length, noisy, count = 256, 38, 13

    def parts_of(total: int) -> Any:
        """Random lengths of `count` spans, none of them empty."""
        starts = tf.random.shuffle(tf.cast(tf.range(total - 1) < count - 1, tf.int32))
        span_ids = tf.cumsum(tf.pad(starts, [[1, 0]]))
        return tf.math.segment_sum(tf.ones_like(span_ids), span_ids)

    def without(tokens: Any, is_cut: Any) -> Any:
        follows_cut = tf.pad(is_cut[:-1], [[1, 0]])
        is_first = tf.logical_and(is_cut, tf.logical_not(follows_cut))
        sentinels = 32_100 - tf.cumsum(tf.cast(is_first, tokens.dtype))
        kept = tf.logical_not(tf.logical_and(is_cut, follows_cut))
        return tf.boolean_mask(tf.where(is_first, sentinels, tokens), kept)

    def corrupt(tokens: Any) -> Any:
        lengths = tf.reshape(tf.stack([parts_of(length - noisy), parts_of(noisy)], axis=1), [-1])
        starts = tf.cumsum(lengths)[:-1]
        marks = tf.math.unsorted_segment_sum(tf.ones_like(starts), starts, length)
        is_noise = tf.equal(tf.cumsum(marks) % 2, 1)
        return {"inputs": without(tokens, is_noise), "targets": without(tokens, ~is_noise)}

    def parse(record: Any) -> Any:
        features = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
        return tf.cast(tf.io.parse_single_example(record, features)["tokens"], tf.int32)

    def cut(documents: Any) -> Any:
        tokens = tf.boolean_mask(documents, documents != 0)
        return tf.reshape(tokens[: tf.size(tokens) // length * length], [-1, length])

    rows = tf.data.TFRecordDataset(_records("tokens", _tokens)).map(parse, tf.data.AUTOTUNE)
    return rows.padded_batch(128).map(cut).unbatch().map(corrupt, tf.data.AUTOTUNE).batch(64)


def episodes(tf: Any) -> Any:
    def examples(rng: Any) -> Any:
        for steps in rng.integers(30, 90, 300):
            states, actions = (rng.random(steps * size, np.float32) for size in (32, 7))
            yield {"state": states, "action": actions, "goal": f"move block {steps}"}

    features = {
        "state": tf.io.FixedLenSequenceFeature([32], tf.float32, allow_missing=True),
        "action": tf.io.FixedLenSequenceFeature([7], tf.float32, allow_missing=True),
        "goal": tf.io.FixedLenFeature([], tf.string),
    }

    def chunk(record: Any) -> Any:
        episode = tf.io.parse_single_example(record, features)
        steps = tf.shape(episode["action"])[0]
        past = tf.range(steps)[:, None] + tf.range(-1, 1)
        future = tf.minimum(tf.range(steps)[:, None] + tf.range(4), steps - 1)
        target = tf.cast(tf.random.uniform([steps]) * tf.cast(steps, tf.float32), tf.int32)
        return {
            "state": tf.gather(episode["state"], tf.maximum(past, 0)),
            "is_real": past >= 0,
            "action": (tf.gather(episode["action"], future) - 0.25) / 0.3,
            "target": tf.gather(episode["state"], target),
            "goal": tf.repeat(episode["goal"], steps),
        }

    rows = tf.data.TFRecordDataset(_records("episodes", examples)).map(chunk, tf.data.AUTOTUNE)
    return rows.flat_map(tf.data.Dataset.from_tensor_slices).shuffle(2_000).batch(128)


def audio(tf: Any) -> Any:
    def write(path: Path) -> None:
        path.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        for row, samples in enumerate(rng.integers(12_000, 16_001, 512)):
            with wave.open(str(path / f"{row}.wav"), "wb") as file:
                file.setparams((1, 2, 16_000, 0, "NONE", ""))
                file.writeframes(rng.normal(0, 3_000, samples).astype("<i2").tobytes())

    def spectrogram(path: Any) -> Any:
        sound, _ = tf.audio.decode_wav(tf.io.read_file(path), desired_channels=1)
        sound = tf.squeeze(sound, axis=-1)
        sound = tf.concat([sound, tf.zeros([16_000] - tf.shape(sound))], 0)
        magnitudes = tf.abs(tf.signal.stft(sound, frame_length=400, frame_step=160))
        weights = tf.signal.linear_to_mel_weight_matrix(40, 257, 16_000, 20.0, 7_600.0)
        return tf.math.log(tf.matmul(magnitudes, weights) + 1e-6)[..., tf.newaxis]

    files = tf.data.Dataset.list_files(str(cached_file("unchanged-sounds", write) / "*.wav"))
    return files.map(spectrogram, num_parallel_calls=tf.data.AUTOTUNE).batch(64)


def mixup(tf: Any) -> Any:
    images = np.random.default_rng(0).random((10_240, 28, 28, 1), np.float32)
    labels = tf.one_hot(np.arange(len(images)) % 10, 10)
    rows = tf.data.Dataset.from_tensor_slices((images, labels))

    def mix(one: Any, other: Any) -> Any:
        first, second = (tf.random.gamma([tf.shape(one[0])[0], 1], 0.2) for _ in range(2))
        share = first / (first + second)
        of_pixels = tf.reshape(share, [-1, 1, 1, 1])
        pixels = one[0] * of_pixels + other[0] * (1 - of_pixels)
        return pixels, one[1] * share + other[1] * (1 - share)

    pairs = tf.data.Dataset.zip(tuple(rows.shuffle(6_400).batch(64) for _ in range(2)))
    return pairs.map(mix, num_parallel_calls=tf.data.AUTOTUNE)


PROGRAMS = [
    cifar, mixup, folder, imagenet, detection, text, ragged, spans, tables, windows, episodes, audio
]  # fmt: skip
