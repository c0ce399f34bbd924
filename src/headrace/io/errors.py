"""Errors about one feature of one record, which a caller that knows more can restate."""

from typing import Any

from headrace._core.data.errors import DataError


def feature_error(name: str, record: Any, problem: str) -> DataError:
    error = DataError(f"feature {name!r} of record {record} {problem}")
    vars(error)["_fault"] = name, int(record), problem
    return error


def fault_of(error: DataError) -> tuple[str, int, str]:
    """The arguments of the `feature_error` that made `error`. Any other error is raised."""
    if "_fault" not in vars(error):
        raise error
    return vars(error)["_fault"]  # type: ignore[no-any-return]
