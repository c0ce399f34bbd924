"""Parquet files."""

from headrace.formats.parquet.reader import Parquet

__all__ = ["Parquet"]
