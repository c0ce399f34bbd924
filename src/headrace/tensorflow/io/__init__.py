"""`tf.io`, over `hr.io`."""

# ruff: noqa: F401, F403
from headrace.tensorflow.image.codecs import *
from headrace.tensorflow.io import gfile
from headrace.tensorflow.io.decoding import *
from headrace.tensorflow.io.examples import *
from headrace.tensorflow.io.files import *
from headrace.tensorflow.scope import out_of_scope

__getattr__ = out_of_scope(__name__)
