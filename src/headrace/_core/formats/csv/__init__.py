"""CSV: how a file is laid out, what its columns hold, and reading it."""
