"""Parquet files."""

from headrace._core.formats.parquet.reader import Parquet

__all__ = ["Parquet"]
