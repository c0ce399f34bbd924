"""Keras 3: a layer for feature columns and a callback for exact resume."""

from headrace._core.data.extras import require

require("keras", "keras")

from headrace.keras.callback import ExactResume  # noqa: E402
from headrace.keras.dense_features import DenseFeatures  # noqa: E402

__all__ = ["DenseFeatures", "ExactResume"]
