"""Dataset's methods."""

import numpy as np

import headrace as hr
from headrace import Dataset
from support.sample_calls import numbers, rows, same, sample, within

ALSO_CALLED = {("Dataset.range", "args"): "stop", ("Dataset.zip", "args"): "datasets"}


def samples():
    import pyarrow as pa

    pair = [numbers(), numbers()]
    calls = {
        "from_tensor_slices": sample(tensors=np.arange(3)),
        "from_tensors": sample(tensors=np.arange(3)),
        "range": sample(5),
        "from_generator": sample(generator=lambda *_: [1, 2], output_types=np.int64),
        "from_indexable": sample(source=[1, 2]),
        "from_arrow": sample(source=pa.table({"x": [1, 2]})),
        "list_files": sample(file_pattern="given/*.csv"),
        "zip": sample(numbers()),
        "concatenate": sample(dataset=numbers()),
        "sample_from_datasets": sample(datasets=pair),
        "choose_from_datasets": sample(datasets=pair, choice_dataset=Dataset.range(2)),
        "flat_map": sample(map_func=Dataset.range),
        "interleave": sample(map_func=Dataset.range),
        "map": sample(map_func=same),
        "random_map": sample(fn=same),
        "filter": sample(predicate=lambda element: element > 0),
        "take_while": sample(predicate=lambda element: element < 3),
        "scan": sample(initial_state=0, scan_func=lambda state, element: (state, element)),
        "reduce": sample(initial_state=0, reduce_func=same),
        "apply": sample(transformation_func=same),
        "shuffle": sample(buffer_size=3),
        "take": sample(count=2),
        "skip": sample(count=2),
        "shard": sample(num_shards=2, index=0),
        "shard_batches": sample(num_shards=2, index=0, on=lambda: numbers().batch(2)),
        "split": sample(fractions=[0.5, 0.5]),
        "batch": sample(batch_size=2),
        "padded_batch": sample(batch_size=2, on=rows),
        "ragged_batch": sample(batch_size=2, on=rows),
        "rebatch": sample(batch_size=3, on=rows),
        "unbatch": sample(on=rows),
        "window": sample(size=2),
        "group_by_window": sample(key_func=same, reduce_func=lambda _, rows: rows, window_size=2),
        "bucket_by_sequence_length": sample(
            element_length_func=len, bucket_boundaries=[3], bucket_batch_sizes=[2, 2], on=rows
        ),
        "prefetch": sample(buffer_size=2),
        "with_options": sample(options=hr.Options()),
        "get_single_element": sample(on=lambda: Dataset.range(1)),
    }
    return within("Dataset", calls)
