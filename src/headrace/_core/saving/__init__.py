"""`save`, `load` and `snapshot`: a pass as Parquet files. docs/formats.md describes the format."""
