"""`tf.data.experimental`. It holds only TensorFlow's names, since programs ask what it has."""

# ruff: noqa: F401, F403
from headrace._core.data.checks import AUTOTUNE
from headrace._core.plan.facts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from headrace.tensorflow import scope as _scope
from headrace.tensorflow.data.iterator import Optional
from headrace.tensorflow.data.options import AutoShardPolicy, ExternalStatePolicy
from headrace.tensorflow.data.options import Settings as ThreadingOptions
from headrace.tensorflow.data.readers import CsvDataset, make_csv_dataset
from headrace.tensorflow.data.transformations import *

AutotuneOptions = DistributeOptions = OptimizationOptions = ThreadingOptions
__getattr__ = _scope.out_of_scope(__name__)
