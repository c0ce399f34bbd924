"""`save`, `load` and `snapshot`: a pass as Parquet files. docs/saving.md describes the format."""
