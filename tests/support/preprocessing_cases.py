"""Calls of the text and number layers, audio functions and folder loaders, for either library.

A case takes `lib`, which has `layers`, `audio`, `loaders`, `Dataset`, `array`, `ragged` and
`sparse`. tests/conformance/record_preprocessing.py stores what TensorFlow and Keras give.
"""

import copy
import io
import os
import wave
from pathlib import Path

import numpy as np

CASES = {}

TEXTS = [
    "The cat sat. The CAT ran!",
    "a dog,\tthe\ndog\x0b\x0c and  a\rbird ",
    "",
    "?!",
    "Émile É é naïve\u00a0café 猫 猫 \x1c [UNK]",
    "it's well-known: extraordinarily extraordinarily extraordinariness <br />",
]
PROBES = ["the cat", "Zebra the DOG, É é!", " ", "extraordinarily extraordinariness 猫 [UNK]"]
WORDS = [["b", "a", "b"], ["", "é", "z"], ["c", "a", "[UNK]"], ["Z", "b", "ab"]]
WORD_PROBES = [["a", "x", "", "a"], ["é", "[UNK]", "yy", "some longer unknown word"]]
INTEGERS = [[10, 9, 10], [0, -1, 2**40], [-5, 9, 100], [3, 10, 7]]
INTEGER_PROBES = [[9, 11, 0, 9], [-1, -8, 2**40, 12345678901]]


def add(function, *arguments, **options):
    parts = [*map(ascii, arguments), *(f"{key}={value!a}" for key, value in options.items())]
    name = f"{function.__name__}({', '.join(parts)})"
    assert name not in CASES
    CASES[name] = lambda lib: function(lib, *arguments, **copy.deepcopy(options))


def noise(*shape):
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


def text_vectorization(lib, batch=None, **options):
    layer, texts = lib.layers.TextVectorization(**options), lib.array(TEXTS)
    layer.adapt(lib.Dataset.from_tensor_slices(texts).batch(batch) if batch else texts)
    inputs = [PROBES, PROBES[1], [[text] for text in PROBES[:2]]]
    return [layer.get_vocabulary(), layer.vocabulary_size(), *(layer(lib.array(x)) for x in inputs)]


for standardize in ("lower_and_strip_punctuation", "lower", "strip_punctuation", None):
    add(text_vectorization, standardize=standardize)
add(text_vectorization, split="character")
add(text_vectorization, split="character", ngrams=2, standardize=None, max_tokens=20)
add(text_vectorization, split=None)
add(text_vectorization, max_tokens=7, output_sequence_length=3, batch=4)
add(text_vectorization, ngrams=3, output_sequence_length=8)
add(text_vectorization, ngrams=(3, 1), ragged=True)
for mode in ("multi_hot", "count", "tf_idf"):
    add(text_vectorization, output_mode=mode, max_tokens=9)
    add(text_vectorization, output_mode=mode, max_tokens=24, pad_to_max_tokens=True, batch=2)
add(text_vectorization, output_mode="count", sparse=True)


def tokens_as_given(lib, **options):
    layer = lib.layers.TextVectorization(split=None, **options)
    layer.adapt(lib.array(WORDS))
    rows = lib.ragged([["A", "b!"], [], ["x", "a", "b"]])
    return [layer.get_vocabulary(), layer(lib.array(WORD_PROBES)), layer(rows)]


add(tokens_as_given)
add(tokens_as_given, ngrams=2, output_sequence_length=5)
add(tokens_as_given, output_mode="tf_idf")


def lookup(lib, kind, batch=None, **options):
    data, probes = (WORDS, WORD_PROBES) if kind == "String" else (INTEGERS, INTEGER_PROBES)
    layer = getattr(lib.layers, f"{kind}Lookup")(**options)
    if "vocabulary" not in options:
        data = lib.array(data)
        layer.adapt(lib.Dataset.from_tensor_slices((data, data)).batch(batch) if batch else data)
    inputs = [probes, probes[0], probes[0][0], [[item] for item in probes[1]]]
    results = [lib.array(layer.get_vocabulary()), *(layer(lib.array(x)) for x in inputs)]
    if layer.output_mode != "one_hot":
        results.append(layer(lib.ragged([probes[0][:3], [], probes[1][:1]])))
    if layer.output_mode == "int" and kind == "String":  # Keras makes sparse integers dense.
        results.append(layer(lib.sparse([[0, 1], [2, 0]], probes[0][:2], [3, 2])))
    return results


for kind, mask, tokens in [("String", "", ["é", "a"]), ("Integer", 0, [2**40, 9])]:
    add(lookup, kind)
    add(lookup, kind, mask_token=mask, max_tokens=5, batch=3)
    add(lookup, kind, mask_token=mask, num_oov_indices=7)
    add(lookup, kind, vocabulary=tokens, output_mode="tf_idf", idf_weights=[0.5, 2.0])
    for mode in ("one_hot", "multi_hot", "count", "tf_idf"):
        add(lookup, kind, output_mode=mode, mask_token=mask, num_oov_indices=2, max_tokens=6)
add(lookup, "String", vocabulary=["", "[UNK]", "yy", "a"], mask_token="")
add(lookup, "String", vocabulary=["a", "[UNK]"])
add(lookup, "String", num_oov_indices=5, salt=[3, 4])
add(lookup, "Integer", num_oov_indices=5, oov_method="farmhash")
add(lookup, "Integer", num_oov_indices=5, oov_method="farmhash", salt=7)


def inverse(lib, kind, **options):
    layer = getattr(lib.layers, f"{kind}Lookup")(invert=True, **options)
    return layer(lib.array([[0, 1, 2], [3, 4, -1]]))


add(inverse, "String", vocabulary=["a", "é"])
add(inverse, "String", vocabulary=["a", "é"], mask_token="", num_oov_indices=2)
add(inverse, "Integer", vocabulary=[7, 5], num_oov_indices=0)


def hashing(lib, **options):
    mask = options.get("mask_value")
    kinds = {str: [WORD_PROBES], int: [INTEGER_PROBES]}.get(type(mask))
    layer = lib.layers.Hashing(**options)
    rows = kinds or [WORD_PROBES, INTEGER_PROBES, [["x" * n for n in range(6, 18)]]]
    return [layer(lib.array(x)) for batch in rows for x in (batch, batch[0])]


for salt in (None, 133, [2**40, 137]):
    add(hashing, num_bins=10**9, salt=salt)
add(hashing, num_bins=5, mask_value="")
add(hashing, num_bins=5, mask_value=9, salt=1)
add(hashing, num_bins=1, mask_value=9)
for mode in ("one_hot", "multi_hot", "count"):
    add(hashing, num_bins=3, output_mode=mode)


def category_encoding(lib, **options):
    layer = lib.layers.CategoryEncoding(4, **options)
    inputs = [2, [3, 0, 3], [[1], [2]], [[0, 0], [3, 1]]]
    results = [layer(lib.array(x)) for x in inputs]
    if options["output_mode"] == "count":
        results.append(layer(lib.array(inputs[3]), count_weights=noise(2, 2)))
    return results


for mode in ("one_hot", "multi_hot", "count"):
    add(category_encoding, output_mode=mode)


def normalization(lib, batch=None, **options):
    layer, data = lib.layers.Normalization(**options), noise(11, 2, 3) * 3 + 7
    data[..., 1] = 5
    if "mean" not in options:
        layer.adapt(lib.Dataset.from_tensor_slices(data).batch(batch) if batch else data)
    probe = noise(2, 2, 3)
    probe[..., 1] = 5
    return layer(probe)


for axis in (-1, None, 1, (2, 1)):
    add(normalization, axis=axis)
add(normalization, axis=None, batch=4)
add(normalization, axis=1, batch=4, invert=True)
add(normalization, mean=2.0, variance=4.0)
add(normalization, axis=(1, 2), mean=[1.0, 2.0, 3.0], variance=[4.0, 0.0, 1.0])


def discretization(lib, rows=0, batch=None, **options):
    layer, data = lib.layers.Discretization(**options), noise(rows, 2)
    if rows:
        layer.adapt(lib.Dataset.from_tensor_slices(data).batch(batch) if batch else data)
    probes = np.array([[-9, -0.5, 0.1], [0, 1, 9]], np.float32)
    return [np.array(layer.bin_boundaries, np.float32), layer(probes), layer(probes[0])]


for mode in ("int", "one_hot", "multi_hot", "count"):
    add(discretization, bin_boundaries=[0.0, 0.1, 1.0], output_mode=mode)
for rows, batch in [(2, None), (30, None), (777, None), (777, 100), (5000, 64)]:
    add(discretization, rows, batch, num_bins=7)
add(discretization, 777, 333, num_bins=10, epsilon=0.003)


def wav_bytes(samples, channels=1, rate=16000):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes((noise(samples, channels) * 8000).astype("<i2").tobytes())
    return buffer.getvalue()


def decode_wav(lib, channels, **options):
    return list(lib.audio.decode_wav(wav_bytes(5, channels, 8000), **options))


for channels in (1, 3):
    add(decode_wav, channels)
    add(decode_wav, channels, desired_channels=2, desired_samples=7)
    add(decode_wav, channels, desired_samples=2)


def stft(lib, shape, *arguments, window="hann_window", **options):
    window_fn = window and getattr(lib.audio, window)
    return lib.audio.stft(noise(*shape), *arguments, window_fn=window_fn, **options)


add(stft, (400,), 255, 128)
add(stft, (2, 1, 21), 8, 5)
add(stft, (2, 21), 7, 5, pad_end=True)
add(stft, (21,), 4, 9, pad_end=True, window="hamming_window")
add(stft, (21,), 6, 4, fft_length=11, window=None)
add(stft, (21,), 8, 4, fft_length=6)
add(stft, (2, 5), 8, 4)
add(stft, (3,), 1, 1)


def audio_table(lib, name, *arguments):
    return getattr(lib.audio, name)(*arguments)


for length in (1, 6, 7):
    add(audio_table, "hann_window", length)
    add(audio_table, "hamming_window", length, False)
add(audio_table, "linear_to_mel_weight_matrix", 5, 33)
add(audio_table, "linear_to_mel_weight_matrix", 4, 17, 16000, 0.0, 8000.0)

FILES = "b/2 b/10 b/a-b/1 b/a/1 b/a/z/1 b/.dot/1 B/1 B/.hidden a/1 a/3 a/é a/Z .git/1 stray"


def write_folder(suffix, content):
    folder = Path(suffix[1:])
    for number, name in enumerate(FILES.split()):
        path = folder / (name + (suffix.upper() if number == 2 else suffix))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content(number, name))
    (folder / "a" / "notes.md").touch()
    (folder / "empty").mkdir(exist_ok=True)
    if not (folder / "a" / "link").exists():
        os.symlink("../B", folder / "a" / "link")
    return str(folder)


def parts_of(batch):
    return list(batch) if isinstance(batch, tuple) else [batch]


def text_folder(lib, **options):
    folder = write_folder(".txt", lambda _, name: f"{name}\r\n".encode())
    made = lib.loaders.text_dataset_from_directory(folder, batch_size=99, verbose=False, **options)
    results = []
    for number, dataset in enumerate(made if isinstance(made, list | tuple) else [made]):
        parts = [np.asarray(part) for part in parts_of(next(iter(dataset)))]
        is_shuffled = options.get("shuffle", True) and not number  # Each library has its own order.
        order = np.argsort(parts[0], kind="stable") if is_shuffled else slice(None)
        results += [dataset.class_names, *(part[order] for part in parts)]
    return results


add(text_folder, shuffle=False)
add(text_folder, shuffle=False, follow_links=True, max_length=5, label_mode="categorical")
add(text_folder, shuffle=False, label_mode=None)
add(text_folder, shuffle=False, class_names=["b", "a"], label_mode="binary")
add(text_folder, seed=3, labels=[n * 7 % 11 for n in range(14)])
for seed in (0, 42, 1337):
    add(text_folder, seed=seed, validation_split=0.4, subset="both")
add(text_folder, seed=5, validation_split=0.25, subset="training")


def audio_folder(lib, **options):
    folder = write_folder(".wav", lambda number, _: wav_bytes(number % 4 + 1))
    load = lib.loaders.audio_dataset_from_directory
    return [parts_of(batch) for batch in load(folder, shuffle=False, verbose=False, **options)]


add(audio_folder, batch_size=5)
add(audio_folder, batch_size=7, output_sequence_length=3)


def timeseries(lib, targets, *arguments, **options):
    data = np.arange(28, dtype=np.float64).reshape(14, 2)
    wanted = None if targets is None else list(range(100, 100 + targets))
    made = lib.loaders.timeseries_dataset_from_array(data, wanted, *arguments, **options)
    return [parts_of(batch) for batch in made]


add(timeseries, None, 12, batch_size=None)
add(timeseries, 5, 2, batch_size=3)
add(timeseries, 14, 3, 2, 3)
add(timeseries, 14, 2, 3, 2, start_index=2, end_index=11)
add(timeseries, None, 15)


def plain(value):
    """A result as JSON values."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if hasattr(value, "dense_shape"):
        return {"sparse": plain([value.indices, value.values, value.dense_shape])}
    if hasattr(value, "row_lengths"):
        return {"ragged": plain([value.values, value.row_lengths()])}
    if isinstance(value, str | bytes | int | None):
        return value.decode() if isinstance(value, bytes) else value
    array = np.asarray(value)
    items = array.ravel()
    if array.dtype.kind in "OSU":
        return plain(array.tolist())
    if array.dtype.kind == "c":
        items = np.append(items.real, items.imag)
    values = [float(f"{n:.7g}") for n in items] if items.dtype.kind == "f" else items.tolist()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}
