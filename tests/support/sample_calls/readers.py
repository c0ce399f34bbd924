"""Functions that make a Dataset of files."""

from pathlib import Path

from support.sample_calls import sample


def write_files():
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path("given/a.csv").write_text("1,2\n3,4\n5,6\n")
    pq.write_table(pa.table({"x": [1, 2]}), "given/a.parquet")


def samples():
    return {
        "CsvDataset": sample(filenames="given/a.csv", record_defaults=[0, 0]),
        "make_csv_dataset": sample(file_pattern="given/a.csv", batch_size=2, shuffle_buffer_size=4),
        "FixedLengthRecordDataset": sample(filenames="given/a.csv", record_bytes=4),
        "ParquetDataset": sample(filenames="given/a.parquet"),
        "TFRecordDataset": sample(filenames="given/a.tfrecord"),
        "TextLineDataset": sample(filenames="given/a.csv"),
    }
