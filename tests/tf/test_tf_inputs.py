"""What records cannot show of tf.image, tf.io, tf.lookup and tf.keras: draws, reuse and URLs."""

import pickle
import random
import re
import zipfile
from pathlib import Path
from types import ModuleType

import fsspec
import numpy as np
import pytest
from support.s3_server import serving_s3

import headrace as hr
import headrace.tensorflow as tf
from headrace.tensorflow import tfds
from headrace.tensorflow.strings import patterns

IMAGE = np.arange(75, dtype=np.float32).reshape(5, 5, 3) / 75


def test_every_name_of_the_modules_has_a_recorded_case():
    text = "".join(path.read_text() for path in Path(__file__).parent.glob("cases/*.txt"))
    written = set(re.findall(r"\w+", text))
    for package in (tf.image, tf.io, tf.strings):
        for module in vars(package).values():
            if isinstance(module, ModuleType):
                assert set(vars(module).get("__all__", ())) <= written


def test_augmentation_follows_from_the_row_and_resumes():
    turn = tf.keras.Sequential(
        [tf.keras.layers.RandomRotation(0.2), tf.keras.layers.RandomZoom(0.2)]
    )

    def augment(image):
        image = tf.image.random_crop(tf.image.random_flip_left_right(turn(image)), [4, 4, 3])
        box = tf.image.sample_distorted_bounding_box([99, 99, 3], [[[0, 0, 1, 1]]])
        return tf.image.random_hue(image, 0.2), box.size

    def build(calls):
        tf.random.set_seed(1)
        try:
            return tf.data.Dataset.from_tensors(IMAGE).repeat(12).map(augment, calls)
        finally:
            tf.random.set_seed(None)

    rows = list(build(None).as_numpy_iterator())
    assert len({image.tobytes() for image, _ in rows}) == 12
    first, second = build(None).as_numpy_iterator(), build(3).as_numpy_iterator()
    for _ in range(5):
        next(first)
    second.load_state_dict(first.state_dict())
    np.testing.assert_equal(list(second), rows[5:])


def test_one_seed_moves_an_image_and_its_mask_alike():
    layers = [tf.keras.layers.RandomFlip("vertical", seed=4) for _ in range(2)]

    def flip(image):
        return [tf.image.random_flip_left_right(layer(image), seed=1) for layer in layers]

    rows = list(tf.data.Dataset.from_tensors(IMAGE).repeat(100).map(flip).as_numpy_iterator())
    assert all(np.array_equal(*pair) for pair in rows)
    assert len({image.tobytes() for image, _ in rows}) == 4


def test_a_table_is_built_once_unless_what_it_is_made_of_changes(tmp_path):
    def table(keys, values):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), 0)

    keys, values = ["a", "b"], np.array([1, 2])
    first = table(keys, values)
    assert table(list(keys), values.copy())._vocabulary is first._vocabulary
    assert (
        table(tf.constant(keys), range(2))._vocabulary
        is table(tf.constant(keys), range(2))._vocabulary
    )
    keys[0], values[1] = "c", 5
    assert table(keys, values)[["a", "b", "c"]].numpy().tolist() == [0, 5, 1]
    assert pickle.loads(pickle.dumps(first))[["a", "b", "c"]].numpy().tolist() == [1, 2, 0]
    dtypes = [table(keys, given).value_dtype for given in ([1, 2], [1, 2.0], [True, 2.0])]
    assert dtypes == [tf.int32, tf.float32, tf.float32]
    for text in ("a\n", "b\na\n"):
        (path := tmp_path / "words").write_text(text)
        file = tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1)
        assert tf.lookup.StaticHashTable(file, -1)["a"] == text.count("\n") - 1


def test_pythons_engine_and_re2_agree_on_the_patterns_that_both_run():
    draw, compared = random.Random(0), 0
    parts = [*"ab é.+|()[]^-*$", r"\s", r"\w", r"\D", r"\.", r"\]", "[a-c]", "[^b]", "(a|ab)"]
    for _ in range(600):
        pattern = "".join(draw.choices(parts, k=draw.randint(1, 4)))
        if patterns._in_python(pattern.encode(), rb"<\0>"):
            text, every = "".join(draw.choices("aab é.]^-\n\v1", k=9)), draw.random() < 0.7
            many = tf.strings.regex_replace([text] * 9, pattern, r"<\0>", every)
            assert tf.strings.regex_replace(text, pattern, r"<\0>", every) == many[0], pattern
            compared += 1
    assert compared > 120


def test_features_are_read_anew_when_they_change():
    record, shape = hr.io.serialize_example({"x": [1, 2]}), [2]
    features = {"x": tf.io.FixedLenFeature(shape, tf.int64)}
    assert tf.io.parse_single_example(record, features)["x"].shape == [2]
    shape.append(1)
    assert tf.io.parse_single_example(record, features)["x"].shape == [2, 1]
    for default in ([3, 4], np.array([5, 6]), tf.constant([7, 8], tf.int64), [3, 4]):
        found = tf.io.parse_single_example(
            b"", {"x": tf.io.FixedLenFeature([2], tf.int64, default)}
        )
        np.testing.assert_array_equal(found["x"], default)


def test_resizing_keeps_an_even_area_exactly():
    levels = np.arange(256, dtype=np.uint8).repeat(37 * 53).reshape(256, 37, 53, 1)
    for size in ([24, 24], [50, 61]):
        assert (tf.image.resize(levels, size).numpy() == levels[:, :1, :1]).all()


@pytest.fixture(params=["memory", "s3"])
def root(request, monkeypatch):
    if request.param == "memory":
        yield "memory://gfile-test"
        fsspec.filesystem("memory").rm("gfile-test", recursive=True)
    else:
        with serving_s3() as options:
            monkeypatch.setitem(fsspec.config.conf, "s3", options)
            yield "s3://bin"


def test_gfile_reaches_urls(root):
    files = tf.io.gfile
    tf.io.write_file(f"{root}/c2/kept", "")
    tf.io.write_file(f"{root}/a/one[1]", "x")
    with files.GFile(f"{root}/a/one[1]", "a") as file:
        file.write("é\n2")
    files.copy(f"{root}/a/one[1]", f"{root}/a/b/two")
    files.rename(f"{root}/a", f"{root}/c")
    tree = [(f"{root}/c", ["b"], ["one[1]"]), (f"{root}/c/b", [], ["two"])]
    assert list(files.walk(f"{root}/c")) == tree
    assert files.glob(f"{root}/*/b/t*") == [f"{root}/c/b/two"] and not files.exists(f"{root}/a")
    assert files.GFile(f"{root}/c/b/two").readlines() == ["xé\n", "2"]
    files.rmtree(f"{root}/c")
    assert files.listdir(root) == ["c2"]
    with pytest.raises(tf.errors.NotFoundError):
        tf.io.read_file(f"{root}/c/b/two")


def test_columns_and_layers_can_be_sent_to_workers():
    layer = tf.keras.layers.TextVectorization(standardize=tf.strings.lower, vocabulary=["a"])
    assert pickle.loads(pickle.dumps(layer))("A b").numpy().tolist() == [2, 1]
    column = tf.feature_column.numeric_column("x", normalizer_fn=tf.nn.relu)
    assert hr.feature_column.dense_features({"x": [-1.0, 2.0]}, [column]).tolist() == [[0], [2]]


def test_tensorflow_datasets_gives_tensors(tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "tfds/episodes.zip").extractall(tmp_path)
    with tf.installed():
        import tensorflow_datasets.decode as decode
        from tensorflow.io import gfile
    assert gfile is tf.io.gfile
    options = {"split": tfds.core.ReadInstruction("train", to=2, unit="abs"), "data_dir": tmp_path}
    config = tfds.ReadConfig(add_tfds_id=True)
    config.options.deterministic = True
    ours, info = tfds.load("episodes", with_info=True, try_gcs=True, read_config=config, **options)
    assert isinstance(ours, tf.data.Dataset) and len(tfds.as_numpy(ours)) == 2
    for row, plain in zip(tfds.as_numpy(ours), hr.tfds.load("episodes", **options), strict=True):
        assert type(row["tfds_id"]) is bytes
        np.testing.assert_equal(
            [step["task"] for step in row["steps"]],
            [step["task"].encode() for step in plain["steps"]],
        )
    stored = tfds.load("episodes", decoders={"steps": decode.SkipDecoding()}, **options)
    file = next(iter(stored))["steps"]["observation"]["image"][0]
    pixels = info.features["steps"]["observation"]["image"].decode_example(file)
    assert tf.reduce_all(pixels == tf.io.decode_png(file)) and pixels.dtype is tf.uint8


def test_a_tensor_lends_its_memory_for_reading():
    tensor = tf.constant(IMAGE)
    lent = np.asarray(memoryview(tensor))
    assert np.shares_memory(lent, tensor._value) and not lent.flags.writeable
    assert np.array(tensor).flags.writeable and np.asarray(tf.constant(["a"])).tolist() == [b"a"]
