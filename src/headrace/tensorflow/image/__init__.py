"""`tf.image`, over `hr.image`."""

# ruff: noqa: F401, F403
from headrace.tensorflow.image import v1
from headrace.tensorflow.image.boxes import non_max_suppression
from headrace.tensorflow.image.codecs import *
from headrace.tensorflow.image.colour import *
from headrace.tensorflow.image.geometry import *
from headrace.tensorflow.image.randomized import *
from headrace.tensorflow.scope import out_of_scope

__getattr__ = out_of_scope(__name__)
