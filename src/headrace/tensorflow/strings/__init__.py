"""`tf.strings`."""

# ruff: noqa: F401, F403
from headrace.tensorflow.scope import out_of_scope
from headrace.tensorflow.strings import v1
from headrace.tensorflow.strings.numbers import *
from headrace.tensorflow.strings.patterns import regex_full_match, regex_replace
from headrace.tensorflow.strings.text import *
from headrace.tensorflow.strings.unicode import *

__getattr__ = out_of_scope(__name__)
