"""`tfds.ReadConfig`."""

from dataclasses import dataclass, replace
from typing import Any, Self

from headrace._core.data import checks

_MOST_AT_ONCE = 2**16


@dataclass(eq=False)
class ReadConfig:
    """How the files of a split are read. Fields that only tune TensorFlow change no row.

    Args:
        options: For `with_options`.
        repeat_filenames: Repeat the split for ever.
        add_tfds_id: Add "tfds_id" to each row: its file's name and its number there.
        shuffle_seed: For `shuffle_files`.
        shuffle_reshuffle_each_iteration: Whether each epoch has another order of files.
        interleave_cycle_length: Files that take turns: by default 16, or 1 if the rows are ordered.
        interleave_block_length: Rows in a turn.
        input_context: With `num_input_pipelines` and `input_pipeline_id`, which divide the files.
    """

    options: Any = None
    try_autocache: bool = True
    repeat_filenames: bool = False
    add_tfds_id: bool = False
    shuffle_seed: int | None = None
    shuffle_reshuffle_each_iteration: bool | None = None
    interleave_cycle_length: int | None = None
    interleave_block_length: int | None = 16
    input_context: Any = None
    skip_prefetch: bool = False
    num_parallel_calls_for_decode: int | None = None
    num_parallel_calls_for_interleave_files: int | None = None
    enable_ordering_guard: bool = True
    assert_cardinality: bool = True
    override_buffer_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("repeat_filenames", "add_tfds_id"):
            checks.flag(name, getattr(self, name))
        checks.seed("shuffle_seed", self.shuffle_seed)
        if self.shuffle_reshuffle_each_iteration is not None:
            checks.flag("shuffle_reshuffle_each_iteration", self.shuffle_reshuffle_each_iteration)
        for name, least in ("interleave_cycle_length", -1), ("interleave_block_length", 1):
            value = getattr(self, name)
            if value is not None and not checks.integer(name, value, least, _MOST_AT_ONCE):
                raise ValueError(f"{name} must be at least 1, or AUTOTUNE; got 0")

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some fields."""
        return replace(self, **changes)
