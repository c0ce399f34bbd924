"""hr.feature_column."""

import numpy as np

from headrace import feature_column as fc
from support.sample_calls import sample, within

FEATURES = {"x": np.ones((2, 1), np.float32), "id": np.array([[0], [1]])}
NUMBER = fc.numeric_column("x")
CATEGORY = fc.categorical_column_with_identity("id", 3)
COLUMNS = [NUMBER, fc.indicator_column(CATEGORY)]


def samples():
    calls = {
        "bucketized_column": sample(source_column=NUMBER, boundaries=[0, 1]),
        "categorical_column_with_hash_bucket": sample(key="id", hash_bucket_size=3, dtype=np.int64),
        "categorical_column_with_identity": sample(key="id", num_buckets=3),
        "categorical_column_with_vocabulary_list": sample(key="id", vocabulary_list=[0, 1]),
        "column_slices": sample(columns=COLUMNS),
        "crossed_column": sample(keys=["id", CATEGORY], hash_bucket_size=3),
        "dense_features": sample(features=FEATURES, columns=COLUMNS),
        "embedding_column": sample(categorical_column=CATEGORY, dimension=2),
        "encode_features": sample(features=FEATURES, columns=COLUMNS),
        "indicator_column": sample(categorical_column=CATEGORY),
        "numeric_column": sample(key="x"),
    }
    return within("feature_column", calls)
