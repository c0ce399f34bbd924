"""hr.keras."""

import numpy as np

from headrace import Dataset
from headrace import feature_column as fc
from support.sample_calls import sample
from support.sample_calls.feature_column import COLUMNS, FEATURES

FRAMEWORK_CALLS = ("keras.", "Dataset.to_keras")


def labelled():
    return Dataset.from_tensor_slices((FEATURES, np.array([0, 1]))).batch(2)


def samples():
    return {
        "keras.DenseFeatures": sample(feature_columns=COLUMNS),
        "keras.DenseFeatures.__call__": sample(features=fc.encode_features(FEATURES, COLUMNS)),
        "keras.ExactResume": sample(directory="resume"),
        "Dataset.to_keras": sample(on=labelled),
    }
