"""The text and number layers, beyond the cases that were recorded from Keras."""

import json
import pickle
import re
import string

import numpy as np
import pytest
from support.preprocessing_cases import INTEGERS, TEXTS, WORDS, noise, plain

import headrace as hr
from headrace import layers


@pytest.mark.parametrize(
    ("layer", "data"),
    [
        (layers.TextVectorization(ngrams=2, output_sequence_length=9), TEXTS),
        (layers.TextVectorization(40, output_mode="tf_idf", pad_to_max_tokens=True), TEXTS),
        (layers.StringLookup(5, num_oov_indices=2, mask_token="", salt=3), WORDS),
        (layers.IntegerLookup(output_mode="count", sparse=True), INTEGERS),
        (layers.Hashing(7, mask_value="a", salt=-1), WORDS),
        (layers.CategoryEncoding(3, dtype=np.uint8), [0, 2]),
        (layers.Normalization(axis=1), noise(9, 2, 3)),
        (layers.Discretization(num_bins=4), noise(99)),
    ],
)
def test_a_saved_layer_gives_the_same_values(layer, data):
    if hasattr(layer, "adapt"):
        layer.adapt(data)
    loaded = type(layer).from_config(json.loads(json.dumps(layer.get_config())))
    assert plain(loaded(data)) == plain(pickle.loads(pickle.dumps(layer))(data))
    assert plain(loaded(data)) == plain(layer(data))


@pytest.mark.parametrize("split", ["whitespace", "character"])
def test_the_kernel_agrees_with_plain_python(split):
    rng, marks = np.random.default_rng(0), str.maketrans("", "", string.punctuation)
    alphabet = np.array([*"aaaBB.' \n\0é猫"], object)
    texts = ["".join(rng.choice(alphabet, size)) for size in (0, 1, 50, 4095, 4097, 9000)]
    layer = layers.TextVectorization(split=split, ngrams=2, ragged=True)
    layer.adapt(texts)
    vocabulary = layer.get_vocabulary()
    for text, ids in zip(texts, layer([text.encode() for text in texts]), strict=True):
        tokens = re.findall(
            r"\S+" if split == "whitespace" else "(?s).", text.lower().translate(marks)
        )
        pairs = [" ".join(tokens[at : at + 2]) for at in range(len(tokens) - 1)]
        assert [vocabulary[number] for number in ids] == tokens + pairs


def test_functions_may_standardize_and_split():
    words = ["a", "b c", "b c a"]
    split = layers.TextVectorization(
        standardize="lower", split=lambda x: [t.split("|") for t in x], ngrams=2, vocabulary=words
    )
    assert split(["B C|A", "a"]).tolist() == [[3, 2, 4], [2, 0, 0]]
    spaced = layers.TextVectorization(
        standardize=lambda x: np.strings.replace(x, "<br>", " "), vocabulary=words
    )
    assert spaced(b"a<br>A").tolist() == [2, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["a\né\n", "a\r\né", "\n[UNK]\na\né\n", "a\né\n\n\r\n\n"])
def test_a_vocabulary_file_as_people_save_it(text, encoding, tmp_path):
    (tmp_path / "words").write_bytes(text.encode(encoding))
    layer = layers.TextVectorization(vocabulary=tmp_path / "words")
    assert layer.get_vocabulary() == ["", "[UNK]", "a", "é"]


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n\r\n"])
def test_blank_lines_at_the_end_of_a_vocabulary_take_no_id(end, tmp_path):
    (path := tmp_path / "ids").write_bytes(f"7\n8{end}".encode())
    assert layers.StringLookup(vocabulary=path).get_vocabulary() == ["[UNK]", "7", "8"]
    assert layers.IntegerLookup(vocabulary=path).get_vocabulary() == [-1, 7, 8]


def test_normalization_learns_the_same_from_rows_and_keeps_their_shape():
    data = noise(50, 3).astype(np.float64) + 1000
    layer = layers.Normalization()
    layer.adapt(hr.Dataset.from_tensor_slices((data, np.arange(50))))
    np.testing.assert_allclose(layer(data[0]), (data[0] - data.mean(0)) / data.std(0), atol=1e-3)


def test_adapt_asks_which_column_of_a_dict_is_meant():
    with pytest.raises(TypeError, match=r"'text'.*pick one"):
        layers.TextVectorization().adapt(hr.Dataset.from_tensor_slices({"text": ["a", "b"]}))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: layers.TextVectorization()(["a"]), "call adapt"),
        (lambda: layers.Normalization()([1.0]), "call adapt"),
        (lambda: layers.StringLookup(vocabulary=["a", b"a"]), "more than once"),
        (lambda: layers.StringLookup(vocabulary=["a"], num_oov_indices=0)(["b"]), "'b'"),
        (lambda: layers.IntegerLookup(vocabulary=[1])([1.5]), "1.5"),
        (lambda: layers.IntegerLookup().adapt(hr.Dataset.range(3).repeat()), "steps"),
        (lambda: layers.CategoryEncoding(3)([3]), "0 to 2"),
        (lambda: layers.Normalization(None).adapt([1.0, np.nan]), "NaN"),
        (lambda: layers.Normalization().adapt(hr.Dataset.range(8).batch(4)), "axis=None"),
    ],
)
def test_what_would_silently_spoil_the_data_is_refused(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
