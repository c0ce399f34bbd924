"""The names that real input pipelines use exist, and others are refused with a reason."""

import functools
import sys

import pytest
from support import run_python

import headrace as hr
import headrace.tensorflow as tf

# From Keras's examples, TensorFlow's tutorials, big_vision, Octo, dlimp, seqio, Scenic and Flax.
NAMES = """
    RaggedTensor RaggedTensor.from_tensor RaggedTensorSpec SparseTensor Tensor TensorArray
    TensorShape TensorSpec abs argmax argsort as_dtype assert_equal assert_greater audio.decode_wav
    bitwise.bitwise_and bitwise.left_shift bitwise.right_shift bool boolean_mask broadcast_to cast
    ceil clip_by_value complex complex64 concat cond constant control_dependencies
    convert_to_tensor cos cumsum data.AUTOTUNE data.Dataset data.Dataset.from_generator
    data.Dataset.from_tensor_slices data.Dataset.from_tensors data.Dataset.list_files
    data.Dataset.random data.Dataset.range data.Dataset.sample_from_datasets data.Dataset.zip
    data.Options data.TFRecordDataset data.TextLineDataset data.experimental.AUTOTUNE
    data.experimental.AutoShardPolicy.DATA data.experimental.AutoShardPolicy.OFF
    data.experimental.Counter data.experimental.CsvDataset data.experimental.assert_cardinality
    data.experimental.cardinality data.experimental.ignore_errors
    data.experimental.make_csv_dataset device dtypes.float32 dtypes.int32 dtypes.string einsum
    ensure_shape equal exp expand_dims extract_image_patches fill float32 float64 floor function
    gather greater greater_equal histogram_fixed_width identity image.ResizeMethod.AREA
    image.ResizeMethod.BICUBIC image.ResizeMethod.BILINEAR image.ResizeMethod.NEAREST_NEIGHBOR
    image.central_crop image.convert_image_dtype image.crop_to_bounding_box
    image.decode_and_crop_jpeg image.decode_bmp image.decode_jpeg image.decode_png
    image.extract_jpeg_shape image.extract_patches image.flip_left_right image.grayscale_to_rgb
    image.pad_to_bounding_box image.random_brightness image.random_contrast image.random_crop
    image.random_flip_left_right image.random_hue image.random_saturation image.resize
    image.resize_with_crop_or_pad image.resize_with_pad image.rgb_to_grayscale image.rgb_to_yuv
    image.rot90 image.sample_distorted_bounding_box image.stateless_random_brightness
    image.stateless_random_crop image.stateless_random_flip_left_right int32 int64
    io.FixedLenFeature io.FixedLenSequenceFeature io.VarLenFeature io.decode_and_crop_jpeg
    io.decode_csv io.decode_image io.decode_jpeg io.decode_png io.decode_raw io.extract_jpeg_shape
    io.parse_example io.parse_single_example io.read_file less less_equal linspace log logical_and
    logical_not logical_or lookup.KeyValueTensorInitializer lookup.StaticHashTable
    lookup.StaticVocabularyTable map_fn math.abs math.ceil math.equal math.imag math.log
    math.maximum math.minimum math.not_equal math.pow math.real math.reduce_max math.reduce_mean
    math.reduce_prod math.reduce_std math.reduce_sum math.round math.segment_sum math.sqrt
    math.square math.unsorted_segment_sum matmul maximum meshgrid minimum name_scope nest.flatten
    nest.map_structure nest.pack_sequence_as newaxis nn.depthwise_conv2d nn.relu not_equal
    numpy_function one_hot ones ones_like pad print py_function ragged.boolean_mask
    random.Generator.from_seed random.categorical random.experimental.stateless_fold_in
    random.experimental.stateless_shuffle random.experimental.stateless_split random.fold_in
    random.gamma random.shuffle random.split random.stateless_uniform random.uniform range
    reduce_all reduce_max reduce_min reduce_sum repeat reshape reverse reverse_v2 roll round scan
    scatter_nd shape signal.fft signal.fftshift signal.ifft2d signal.ifftshift signal.stft sin size
    slice sparse.to_dense split sqrt squeeze stack string strings.as_string strings.join
    strings.length strings.lower strings.reduce_join strings.regex_replace strings.split
    strings.strip strings.substr strings.to_hash_bucket_fast strings.to_number
    strings.unicode_decode strings.unicode_encode strings.unicode_split subtract switch_case
    tensor_scatter_nd_update tile transpose type_spec_from_value uint8 unique unstack where
    while_loop zeros zeros_like
"""


def test_every_name_exists():
    for name in NAMES.split():
        functools.reduce(getattr, name.split("."), tf)


@pytest.mark.parametrize(
    "name",
    [
        "GradientTape",
        "data.experimental.service",
        "math.bessel_i0",
        "train.ClusterSpec",
        "keras.preprocessing.text",
    ],
)
def test_other_names_are_out_of_scope(name):
    with pytest.raises(AttributeError, match=f"no tf.{name}.*out of scope"):
        functools.reduce(getattr, name.split("."), tf)


def test_experimental_does_not_show_its_imports():
    names = {name for name in dir(tf.data.experimental) if not name.startswith("_")}
    assert {"AUTOTUNE", "Reducer", "unique"} <= names
    assert not names & {"Any", "Dataset", "functools", "nest", "out_of_scope", "string", "wrap"}


def test_installed_stands_in_and_leaves_no_trace():
    before = sys.modules.get("tensorflow"), list(sys.meta_path)
    with hr.tensorflow.installed():
        import tensorflow
        import tensorflow.compat.v2 as v2
        import tensorflow_datasets as tfds
        from tensorflow.data.experimental import AUTOTUNE
        from tensorflow.io import gfile
        from tensorflow_datasets.core.dataset_builder import DatasetBuilder

        with pytest.raises(ModuleNotFoundError, match="out of scope"):
            import tensorflow.python.framework
    assert (tensorflow, v2.cast, AUTOTUNE, gfile) == (tf, tf.cast, -1, tf.io.gfile)
    assert {tfds.load.__module__[:8], DatasetBuilder.__module__[:8]} == {"headrace"}
    assert (sys.modules.get("tensorflow"), sys.meta_path) == before


def test_workers_import_an_unedited_module_too(tmp_path):
    source = "import tensorflow as tf\ndef double(x): return tf.cast(x, tf.int32) * 2"
    (tmp_path / "unedited.py").write_text(source)
    (tmp_path / "tensorflow.py").write_text("raise ImportError('the real one')")
    program = """
        sys.path.insert(0, sys.argv[1])
        with hr.tensorflow.installed():
            import unedited
        rows = hr.tensorflow.data.Dataset.range(3)
        ahead = rows.map(unedited.double).prefetch(1, executor="process")
        mapped = rows.map(lambda x: unedited.double(x), executor="process")
        print([int(x) for x in ahead.concatenate(mapped)])
    """
    assert run_python(program, args=[tmp_path]) == [0, 2, 4] * 2


def test_only_bfloat16_needs_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    monkeypatch.delitem(tf.dtypes._KNOWN, "bfloat16", raising=False)
    assert tf.image.convert_image_dtype(tf.constant([255], tf.uint8), tf.float32) == 1
    with pytest.raises(ImportError, match=r"headrace\[tensorflow\]"):
        tf.as_dtype("bfloat16")
