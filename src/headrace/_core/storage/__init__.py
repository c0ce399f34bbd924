"""Bytes only: paths, streams, compression and atomic files."""
