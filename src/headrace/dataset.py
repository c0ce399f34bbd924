"""`Dataset`: each method checks its arguments and adds a node to the plan.

A method imports what reaches files, or what few pipelines use, so that `import headrace` is quick.
"""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np

from headrace._core.data import checks, nest
from headrace._core.data.elements import duplicate
from headrace._core.data.extras import require
from headrace._core.data.spec import describe
from headrace._core.devices.resolve import resolve_device
from headrace._core.iteration.one_element import element_at
from headrace._core.ops.batching.batch import Batch
from headrace._core.ops.batching.by_tokens import BatchByTokens
from headrace._core.ops.batching.padding import PaddedBatch, Padding, RaggedBatch, checked_values
from headrace._core.ops.batching.unbatch import RebatchedRows, Unbatch
from headrace._core.ops.caching.cache import MemoryCache
from headrace._core.ops.combining.chain import Repeat
from headrace._core.ops.combining.nested import FlatMap, Interleave, Schedule, cycle_size
from headrace._core.ops.combining.select import Choose, Sample
from headrace._core.ops.combining.zip import Enumerate, Zip
from headrace._core.ops.counting import AssertCardinality
from headrace._core.ops.filter import Filter
from headrace._core.ops.ignore_errors import IgnoreErrors
from headrace._core.ops.mapping.map import Map
from headrace._core.ops.mapping.random_map import random_map
from headrace._core.ops.options import WithOptions
from headrace._core.ops.ranks.shard_batches import MOST_PARTITIONS
from headrace._core.ops.resampling import RejectionResample
from headrace._core.ops.shuffling.blocks import BlockShuffle
from headrace._core.ops.shuffling.shuffle import GlobalShuffle, Shuffle
from headrace._core.ops.slicing import Shard, Skip, Take
from headrace._core.ops.split import SplitPart
from headrace._core.ops.stateful import Scan, TakeWhile, Unique, fold
from headrace._core.ops.to_device import prefetch_to_device
from headrace._core.ops.windowing.grouping import Bucket, GroupByWindow, ReduceGroups
from headrace._core.ops.windowing.window import HeldRows, Window
from headrace._core.plan.facts import INFINITE_CARDINALITY, MAX_POSITION, UNKNOWN_CARDINALITY
from headrace._core.plan.node import Node
from headrace._core.plan.options import Options
from headrace._core.plan.random import Seed, agree_on, keep_for
from headrace._core.plan.shares import Turns
from headrace._core.planner import explain, hazards
from headrace._core.planner.data_parallel import with_equal_slices
from headrace._core.planner.lowering import lower, lower_inner, shard_batches
from headrace._core.planner.positions import block_shuffled, for_shuffling
from headrace._core.planner.rebuilding import concatenated
from headrace._core.planner.workers import prefetch
from headrace._core.sources.arrays import one_element, tensor_slices
from headrace._core.sources.generator import Generator
from headrace._core.sources.indexable import indexable
from headrace._core.sources.ranges import Counter, Range, number_dtype
from headrace._core.sources.signature import declared_spec
from headrace._core.sources.stateful import Stateful
from headrace._core.workers.choice import executor_class
from headrace.iterator import Iterator, trial_iterator


class Dataset:
    """A recipe for a sequence of elements, with tf.data's API.

    Elements are NumPy arrays, NumPy scalars and strings, nested in tuples, named tuples and
    dicts. A dataset never changes: each method returns a new one. Every `iter()` is an epoch.

    Every operator takes `name`, which shows in `explain` and in errors. Where tf.data takes
    `deterministic`, so does headrace, but the order is always deterministic.
    """

    __module__ = "headrace"

    def __init__(self, plan: Node, name: str | None = None) -> None:
        if not isinstance(plan, Node):
            raise TypeError(
                f"plan must come from headrace itself, got {checks.brief(plan)}; make a Dataset "
                "with a source, such as Dataset.from_tensor_slices(data)"
            )
        self._plan = plan if name is None else plan.over(name=_name(name))

    # Sources

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """One element for each row of `tensors`.

        Args:
            tensors: Arrays, memmaps, lists, pandas frames, CPU tensors, `Ragged` or `Sparse` with
                equal numbers of rows, nested in tuples and dicts. Arrays are borrowed, not copied.
                Python numbers become int32 and float32, unless their values need more. A list of
                datasets gives each as an element, for `interleave` or `flat_map`.
        """
        if type(tensors) is list and tensors and all(isinstance(t, Dataset) for t in tensors):
            return Dataset(indexable(tuple(tensors)), name)
        return Dataset(tensor_slices(tensors), name)

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """One element: `tensors` itself, borrowed as in `from_tensor_slices`."""
        return Dataset(one_element(tensors), name)

    @staticmethod
    def range(*args: int, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """The numbers of `range(stop)` or `range(start, stop[, step])`."""
        if not 1 <= len(args) <= 3:
            raise TypeError(f"range takes stop, or start, stop and step; got {len(args)} arguments")
        given = (0, args[0], 1) if len(args) == 1 else (*args, 1)
        start, stop, step = map(checks.int64, ("start", "stop", "step"), given)
        if step == 0:
            raise ValueError("step must not be 0")
        return Dataset(Range(start, stop, step, number_dtype("output_type", output_type)), name)

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: Any = np.int64, name: str | None = None
    ) -> Dataset:
        """`start`, `start + step` and so on, without end."""
        start, step = checks.int64("start", start), checks.int64("step", step)
        return Dataset(Counter(start, None, step, number_dtype("dtype", dtype)), name)

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """The values of `generator(*args)`, which is called anew for each pass.

        Values are copied, so the generator may reuse a buffer. Restoring a state runs it again
        from its start, so it must yield the same values each time.

        Args:
            generator: A function that returns an iterable.
            output_types: Nested dtypes: the older form of `output_signature`.
            output_shapes: Shapes, nested like `output_types`.
            args: Arguments for `generator`.
            output_signature: Nested `TensorSpec`s, to which values are checked and cast.
        """
        if not callable(generator):
            raise TypeError(
                f"generator must be callable, got {checks.brief(generator)}; pass the generator "
                "function without calling it, or `lambda: iterable`"
            )
        arguments = () if args is None else tuple(checks.sequence("args", args))
        spec = declared_spec(output_signature, output_types, output_shapes)
        return Dataset(Generator(generator, arguments, spec), name)

    @staticmethod
    def from_indexable(source: Any, name: str | None = None) -> Dataset:
        """`source[0]`, `source[1]` and so on up to `len(source)`: a PyTorch dataset, for example.

        Shuffling and resuming only compute positions, so just the items delivered are fetched.
        If the source has `__getitems__(positions)`, which returns a list of items, it is asked for
        many at once.
        """
        return Dataset(indexable(source), name)

    @staticmethod
    def from_stateful(factory: Callable[[], Any], name: str | None = None) -> Dataset:
        """The values of the iterator that `factory()` returns for each pass. It resumes itself.

        The iterator needs `state_dict()`, which returns JSON values, and `load_state_dict(state)`.
        That state becomes part of the pipeline's, so a restore replays nothing.
        """
        return Dataset(Stateful(checks.function("factory", factory)), name)

    @staticmethod
    def from_handle(handle: str, consumer: int = 0, name: str | None = None) -> Dataset:
        """One consumer's share of the dataset that `hr.distributed.share` returned `handle` for.

        Of n consumers, number i gets elements i, i + n and so on of each epoch. The process joins
        the handle's Ray cluster, unless it is connected already. To resume, all consumers restore
        the same step before any of them reads.
        """
        from headrace._core.workers.ray.shared.consumer import from_handle  # It imports Ray.

        name = _name(name)  # Before joining a cluster.
        return Dataset(from_handle(handle, consumer), name)

    @staticmethod
    def from_arrow(
        source: Any,
        *,
        columns: Sequence[str] | None = None,
        column_defaults: Mapping[str, Any] | None = None,
        as_python: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """The rows of a table, each as a dict by column.

        Args:
            source: Anything with `__arrow_c_stream__`, such as an Arrow, pandas, Polars or DuckDB
                table; a Hugging Face dataset; or a function that opens a new stream for each pass.
                Tables in memory are borrowed.
            columns: The columns to read; by default all.
            column_defaults: For some columns by name, the value that stands in for nulls.
            as_python: Give rows as `to_pylist` does: lists, dicts and None, with no arrays.
        """
        from headrace._core.sources.arrow import arrow_source  # It imports pyarrow.

        return Dataset(arrow_source(source, columns, column_defaults, as_python), name)

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """The paths that match any of the glob patterns: shuffled, or sorted if `shuffle=False`.

        A reader that is given this dataset uses its `storage_options` too.
        """
        from headrace._core.formats.nodes import FileNames
        from headrace._core.storage.paths import matching_files

        paths = matching_files("file_pattern", file_pattern, storage_options)
        seed = checks.seed("seed", seed)
        names = Dataset(FileNames(paths), name)
        shuffled = checks.optional_flag("shuffle", shuffle, True)
        return names.shuffle(len(paths), seed) if shuffled else names

    # Combining

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Elements of several datasets side by side, until the shortest ends.

        Takes the datasets as arguments, or nested in tuples and dicts, which the elements mirror.
        """
        if (datasets is None) == (not args):
            raise TypeError("zip takes its datasets either as arguments or as `datasets`")
        if args:
            datasets = args[0] if len(args) == 1 else args
        parts, structure = nest.flatten(tuple(datasets) if isinstance(datasets, list) else datasets)
        plans = _plans_of("datasets", parts)
        hazards.check_zip(plans)
        return Dataset(Zip(plans, structure), name)

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """This dataset's elements, then those of `dataset`, which must have the same dtypes."""
        return Dataset(concatenated(self._plan, plan_of("dataset", dataset)), name)

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Sequence[float] | Dataset | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Take each element from one of `datasets`, chosen at random.

        Args:
            datasets: Datasets with the same structure and dtypes.
            weights: The relative chance of each, or a dataset of such lists. Equal by default.
            seed: Fixes the choices.
            stop_on_empty_dataset: End when a chosen dataset is exhausted, rather than go on with
                the others.
            rerandomize_each_iteration: Choose differently in each epoch. As in tf.data, this is
                the default only without a `seed`.
        """
        sources = _plans_of("datasets", datasets)
        chances: list[float] | None = [1.0] * len(sources)
        if isinstance(weights, Dataset):
            sources, chances = (*sources, weights._plan), None
        elif weights is not None:
            chances = checks.weights("weights", weights)
            if len(chances) != len(sources):
                raise ValueError(f"weights has {len(chances)} items for {len(sources)} datasets")
        varies = checks.optional_flag(
            "rerandomize_each_iteration", rerandomize_each_iteration, seed is None
        )
        stop = checks.flag("stop_on_empty_dataset", stop_on_empty_dataset)
        randomness = Seed(checks.seed("seed", seed), varies=varies)
        return Dataset(Sample(sources, stop, chances, randomness), name)

    @staticmethod
    def mix(
        datasets: Mapping[str, Dataset],
        weights: Mapping[str, float] | Sequence[tuple[int, Mapping[str, float]]],
        *,
        seed: int = 0,
        name: str | None = None,
    ) -> Dataset:
        """Elements of `datasets` in exact proportions, until one that is needed has ended.

        Every 100 rows hold each dataset's share, in a random order that is the same in every
        epoch. A state loads into any mixture that agrees with the saved one up to the saved place:
        to change weights or add a dataset at a restart, append a stage.

        If the mixture ends, the next epoch or pass goes on with the rows that were left. That needs
        the datasets' lengths, and is refused without them. `take` or `cache` keeps the same rows.

        Args:
            datasets: By name, with the same structure and dtypes.
            weights: The relative number of rows from each, by name; or stages, as in
                `[(0, {"web": 1}), (50_000, {"web": 3, "code": 1})]`, each with its first row.
            seed: Chooses the order.
        """
        from headrace._core.ops.mixing.arguments import checked_names, checked_stages
        from headrace._core.ops.mixing.mix import Mix

        names = checked_names(datasets)
        sources = _plans_of("datasets", [datasets[key] for key in names])
        seed = checks.integer("seed", seed, checks.INT64_MIN, 2**64 - 1)
        return Dataset(Mix(sources, tuple(names), checked_stages(weights, names), seed), name)

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset],
        choice_dataset: Dataset,
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """Take each element from the dataset whose number `choice_dataset` gives.

        Args:
            datasets: Datasets with the same structure and dtypes.
            choice_dataset: Integers from 0 to `len(datasets) - 1`.
            stop_on_empty_dataset: End when a chosen dataset is exhausted, rather than pass over
                that choice.
        """
        sources = _plans_of("datasets", datasets)
        choices = plan_of("choice_dataset", choice_dataset)
        stop = checks.flag("stop_on_empty_dataset", stop_on_empty_dataset)
        return Dataset(Choose((*sources, choices), stop), name)

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """The elements of the dataset that `map_func` returns for each element, in turn."""
        return Dataset(FlatMap(self._plan, _returning_plan("map_func", map_func)), name)

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Like `flat_map`, but takes elements from several of the datasets in turn.

        Args:
            map_func: Returns a dataset for an element.
            cycle_length: The datasets open at once. None and `AUTOTUNE` mean 16, on any machine.
            block_length: The elements taken from one in its turn; by default 1.
            num_parallel_calls: Threads that read ahead, shared by all the datasets.
        """
        function = _returning_plan("map_func", map_func)
        cycle = cycle_size(checks.parallelism("cycle_length", cycle_length) or checks.AUTOTUNE)
        block = 1 if block_length is None else checks.size("block_length", block_length)
        calls = _parallel_calls(num_parallel_calls, deterministic)
        return Dataset(Interleave(self._plan, function, Schedule(cycle, block, calls)), name)

    # Rows

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        executor: Literal["thread", "process", "ray"] = "thread",
    ) -> Dataset:
        """Apply `map_func` to each element. A tuple is unpacked into arguments.

        The function is plain Python. It may change its arguments, and may return a buffer that it
        reuses. Its exception takes the place of that element. One that only computes with NumPy
        runs once for many rows, with the same results.

        Args:
            map_func: Returns the new element. A list becomes a tuple; Python numbers become int32
                and float32.
            num_parallel_calls: Threads to run it on, at most 256. `AUTOTUNE` measures the
                function, and uses threads only if they are faster.
            synchronous: True forbids `num_parallel_calls`.
            use_unbounded_threadpool: Has no effect: each `map` has threads of its own.
            executor: Where the function runs. "process" suits functions that hold the GIL, and
                "ray" uses a cluster. Both pickle it, and by default use every core.
        """
        function = checks.function("map_func", map_func)
        calls = _parallel_calls(num_parallel_calls, deterministic)
        checks.flag("use_unbounded_threadpool", use_unbounded_threadpool)
        if checks.optional_flag("synchronous", synchronous, False) and calls is not None:
            raise ValueError("synchronous=True cannot be combined with num_parallel_calls")
        workers = executor_class(executor, function)
        return Dataset(Map(self._plan, function, calls, workers), name)

    def random_map(
        self,
        fn: Callable[..., Any],
        *,
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        executor: Literal["thread", "process", "ray"] = "thread",
        name: str | None = None,
    ) -> Dataset:
        """Like `map`, but calls `fn(*element, rng)` with a `numpy.random.Generator`.

        The generator depends on the seed, the epoch and the element's position alone, so
        augmentation resumes exactly, and is the same with any number of workers.
        """
        function, calls = checks.function("fn", fn), _parallel_calls(num_parallel_calls)
        workers = executor_class(executor, function)
        randomness = Seed(checks.seed("seed", seed))
        return Dataset(random_map(self._plan, function, calls, workers, randomness), name)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements for which `predicate` returns True."""
        function = checks.function("predicate", predicate)
        return Dataset(Filter(self._plan, function), name)

    def enumerate(self, start: int = 0, name: str | None = None) -> Dataset:
        """Pairs of an int64 count from `start` and the element."""
        parts, structure = (Dataset.counter(start)._plan, self._plan), nest.flatten((0, 0))[1]
        return Dataset(Enumerate(parts, structure), name)

    def scan(
        self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Dataset:
        """Map with a state: `scan_func(state, element)` returns `(new_state, new_element)`.

        Restoring replays the pass. An element that fails leaves the state as it was, apart from
        what the function has already changed in place.
        """
        function = checks.function("scan_func", scan_func)
        return Dataset(Scan(self._plan, duplicate(initial_state), function), name)

    def unique(self, name: str | None = None) -> Dataset:
        """Each distinct element once. All are remembered, and restoring replays the pass."""
        return Dataset(Unique(self._plan), name)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` returns False."""
        return Dataset(TakeWhile(self._plan, checks.function("predicate", predicate)), name)

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Drop elements at random so that classes have `target_dist`. Gives `(class, element)`.

        Args:
            class_func: Returns an element's class, from 0 to `len(target_dist) - 1`.
            target_dist: The share that each class should have.
            initial_dist: The shares that they have now. By default they are estimated on the way.
            seed: Fixes the choices of every epoch.
        """
        plan = RejectionResample(
            self._plan,
            checks.function("class_func", class_func),
            checks.weights("target_dist", target_dist),
            None if initial_dist is None else checks.weights("initial_dist", initial_dist),
            Seed(checks.seed("seed", seed)),
        )
        return Dataset(plan, name)

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Dataset:
        """State the number of elements, for `len` and progress bars, and check it in each pass.

        Raises:
            DataError: The number is wrong; from the iterator, unless that is known at once.
        """
        count = checks.size("expected_cardinality", expected_cardinality, INFINITE_CARDINALITY)
        return Dataset(AssertCardinality(self._plan, count), name)

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """Drop the elements that are errors, and warn of how many there were.

        Args:
            log_warning: Also warn of each of the first ten.
        """
        return Dataset(IgnoreErrors(self._plan, checks.flag("log_warning", log_warning)), name)

    def apply(
        self, transformation_func: Callable[[Dataset], Dataset], name: str | None = None
    ) -> Dataset:
        """`transformation_func(self)`, so that your own steps fit into a chain."""
        _name(name)
        result = checks.function("transformation_func", transformation_func)(self)
        return Dataset(plan_of("the result of transformation_func", result))

    # Order

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draw each element at random from a buffer of the next `buffer_size`.

        Over arrays, ranges and `from_indexable` the buffer holds positions, not rows, so a full
        shuffle starts at once. Memory is taken only as rows arrive: any size is safe.

        Args:
            buffer_size: At least the number of elements for a uniform shuffle.
                `dataset.cardinality()` is accepted even when it is unknown, and means all.
            seed: Fixes the order of every epoch.
            reshuffle_each_iteration: Use a new order in each epoch and repetition.
        """
        given = checks.integer("buffer_size", buffer_size)
        means_all = given == self._plan.cardinality == UNKNOWN_CARDINALITY
        size = checks.LARGEST_SIZE if means_all else checks.size("buffer_size", given)
        return Dataset(Shuffle(self._plan, size, _order_seed(seed, reshuffle_each_iteration)), name)

    def global_shuffle(
        self,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
        name: str | None = None,
    ) -> Dataset:
        """All elements in a random order, without a buffer.

        Raises:
            ValueError: The dataset is infinite, or cannot be read by position, as after `filter`.
                The message names the operator that is in the way.
        """
        order = _order_seed(seed, reshuffle_each_iteration)
        return Dataset(GlobalShuffle(for_shuffling(self._plan, "global_shuffle"), order), name)

    def block_shuffle(
        self,
        block_size: int,
        window_blocks: int,
        *,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Permute blocks of consecutive elements, and then the elements within each window.

        It mixes nearly as well as `global_shuffle`, but reads each block once and in one piece,
        which suits object stores and Parquet. Up to two windows are in memory.

        Args:
            block_size: Elements in a block.
            window_blocks: Blocks in a window.
            seed: Fixes the order of every epoch.

        Raises:
            ValueError: As for `global_shuffle`.
        """
        size, blocks = (
            checks.size("block_size", block_size),
            checks.size("window_blocks", window_blocks),
        )
        order, name = Seed(checks.seed("seed", seed)), _name(name)
        return Dataset(
            block_shuffled(
                self._plan, lambda rows: BlockShuffle(rows, size, blocks, order, name=name)
            )
        )

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """`count` passes over the dataset; without end if it is None or -1."""
        passes = -1 if count is None else checks.size("count", count, -1)
        hazards.check_repeat(self._plan, passes)
        return Dataset(Repeat(self._plan, None if passes == -1 else passes), name)

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements; all of them if it is -1."""
        return self._cut(Take(self._plan, checks.size("count", count, -1)), name)

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements; none if it is -1."""
        return self._cut(Skip(self._plan, checks.size("count", count, -1)), name)

    def _cut(self, node: Take | Skip, name: str | None) -> Dataset:
        part = Dataset(node, name)
        hazards.check_cut(cast("Take | Skip", part._plan))
        return part

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`-th element, starting with the one at `index`.

        Random operators before it that have no seed get one that is the same in every process.
        For data-parallel ranks, use `shard_batches`, which also keeps them in step.
        """
        count = checks.size("num_shards", num_shards)
        turns = Turns(count, checks.integer("index", index, 0, count - 1))
        if count > 1:
            agree_on(self._plan.seeds, "shard")
        return Dataset(Shard(self._plan, turns, count > 1), name)

    def shard_batches(
        self,
        num_shards: int,
        index: int,
        remainder: Literal["drop", "pad"] | None = None,
        name: str | None = None,
        *,
        partitions: int | None = None,
        agree: Callable[[bool], bool] | None = None,
    ) -> Dataset:
        """One rank's part of every global batch, for data-parallel training. It follows batching.

        All ranks take the same number of steps, and any rank's state restores on any rank of any
        number of ranks. Straight after `batch`, `padded_batch` or `ragged_batch`, a rank maps and
        pads only its own rows. Batches of `batch_by_tokens` are dealt whole, one to each rank.

        Args:
            num_shards: The number of ranks. It must divide the batch size, except with "pad".
            index: This rank.
            remainder: What to do with a short batch that does not divide. By default it is divided
                unevenly, and joins the step before if it has fewer rows than there are ranks.
                "drop" leaves it out. With "pad" it is filled with repeats, and every element is
                `(element, mask)`, the mask being false for those.
            partitions: Divides any stream. All before the batching runs as this many copies, each
                over its own share of every source, and a rank runs only its own. It must divide
                the batch size, and works on any number of ranks that divides the batch size. Each
                rank then has its own state, and `load_state_dict` takes the list of them all.
            agree: Ends a finite pass over partitions on all ranks at once, with `remainder="pad"`.
                It turns this rank's "I have rows" into "some rank has": `hr.torch.any_rank`.

        Raises:
            ValueError: The batches cannot be divided in this way.
        """
        count = checks.integer("num_shards", num_shards, 1, 2**31)
        rank = checks.integer("index", index, 0, count - 1)
        if remainder is not None and checks.text("remainder", remainder) not in ("drop", "pad"):
            raise ValueError(
                f"remainder must be None, 'drop' or 'pad', got {checks.brief(remainder)}"
            )
        if partitions is not None:
            partitions = checks.integer("partitions", partitions, 1, MOST_PARTITIONS)
        agree = None if agree is None else checks.function("agree", agree)
        ranks = Turns(count, rank)
        return Dataset(shard_batches(self._plan, ranks, remainder, _name(name), partitions, agree))

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        name: str | None = None,
        *,
        key: Callable[..., Any] | None = None,
    ) -> tuple[Dataset, ...]:
        """Put each element into one of several parts, the same in every epoch and process.

        The parts keep their input's order. Their sizes are exact if its cardinality is known.
        Elements are assigned by position, so split before anything that drops rows at random.

        Args:
            fractions: The share of each part; they must add up to 1.
            seed: Chooses the split.
            key: Returns an element's text, bytes or integer, or a tuple of them. Its hash alone
                then decides the part, which so stays when files are added or removed. The sizes
                are approximate, the input may be shuffled, and errors appear in every part.

        Raises:
            ValueError: The order of this dataset can change. Split first, then shuffle. If the
                shuffle is inside `flat_map` or `interleave`, this is raised by the iterator.
        """
        shares = checks.weights("fractions", fractions)
        if not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(f"fractions must add up to 1, got {checks.brief(fractions)}")
        seed = checks.integer("seed", seed, checks.INT64_MIN, 2**64 - 1)
        plan, numbers = self._plan, builtins.range(len(shares))
        if key is not None:
            from headrace._core.ops.keyed_split import keyed_parts

            parts = keyed_parts(plan, checks.function("key", key), shares, seed)
            return tuple(Dataset(part, name) for part in parts)
        return tuple(Dataset(SplitPart(plan, shares, n, seed, plan.length), name) for n in numbers)

    # Batches

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stack each `batch_size` elements along a new first axis.

        An error upstream is raised at once, and the rows before it join the next batch.

        Args:
            batch_size: Elements in a batch.
            drop_remainder: Leave out a last batch that is short.
            num_parallel_calls: Has no effect: a batch is one copy, or none.
        """
        _parallel_calls(num_parallel_calls, deterministic)
        size = checks.size("batch_size", batch_size)
        drop = checks.flag("drop_remainder", drop_remainder)
        return Dataset(Batch(self._plan, (size,), drop), name)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
        *,
        padding_side: Literal["left", "right"] = "right",
        pad_to_multiple_of: Any = None,
    ) -> Dataset:
        """Like `batch`, but pads rows of different shapes.

        Args:
            batch_size: Elements in a batch.
            padded_shapes: A shape for each component, nested like the elements. An axis given as
                None or -1, and by default every axis, is padded to the longest row of the batch.
            padding_values: One value, or one for each component; a dict may leave keys out. By
                default 0 or an empty string.
            drop_remainder: Leave out a last batch that is short.
            padding_side: Where the padding of a row's first axis goes.
            pad_to_multiple_of: Round the size of that axis up, unless it is fixed. A dict gives
                some keys such a number, or one for each axis: `{"image": (32, 32, 1)}`.
        """
        size = checks.size("batch_size", batch_size)
        drop = checks.flag("drop_remainder", drop_remainder)
        padding = Padding(padded_shapes, padding_values, padding_side, pad_to_multiple_of)
        return Dataset(PaddedBatch(self._plan, (size,), drop, padding), name)

    def batch_by_tokens(
        self,
        max_tokens: int,
        *,
        size: Callable[..., Any] | None = None,
        buffer_size: int = 1000,
        padding_values: Any = None,
        padding_side: Literal["left", "right"] = "right",
        pad_to_multiple_of: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of rows of like length, each as large as `max_tokens` allows.

        A row's length is the longest first axis among its components. A row that alone exceeds
        `max_tokens` is a `DataError`.

        Args:
            max_tokens: The most that a batch's rows times their padded length may come to.
            size: Returns a row's length instead, such as a duration from a manifest, so that rows
                can be batched before they are decoded. A length below 1 counts as 1.
            buffer_size: How many rows are sorted by length at a time.

        The other arguments are those of `padded_batch`.
        """
        most = checks.integer("max_tokens", max_tokens, 1, 2**62)
        rows = checks.size("buffer_size", buffer_size)
        size = None if size is None else checks.function("size", size)
        padding = Padding(None, padding_values, padding_side, pad_to_multiple_of)
        return Dataset(BatchByTokens(self._plan, most, rows, padding, size), name)

    def pack(
        self,
        length: int,
        *,
        method: Literal["concat", "best_fit"] = "concat",
        buffer_size: int = 1000,
        padding_values: Any = None,
        too_long: Literal["split", "truncate", "drop"] = "split",
        name: str | None = None,
    ) -> Dataset:
        """Pack documents into rows of `length` tokens. By default no token is dropped.

        A document is a dict of equally long arrays, or one array, which is called `input_ids`. A
        row has the same keys, plus `segment_ids`, which count its documents from 1 and are 0 for
        padding, and `position_ids`, which count from 0 in each. A tokenizer's `attention_mask` is
        left out, since it would let the documents of a row attend to each other.

        Args:
            method: "concat" joins the documents and cuts them anywhere. "best_fit" keeps them
                whole, and splits only those longer than `length`.
            buffer_size: How many documents "best_fit" places at a time.
            padding_values: One value, or a dict of values for some keys. By default 0.
            too_long: For a document longer than `length`: "split" it over several rows,
                "truncate" it to its first `length` tokens, or "drop" it.
        """
        from headrace._core.ops.packing.pack import MAX_LENGTH, METHODS, TOO_LONG, Pack

        row_length = checks.integer("length", length, 1, MAX_LENGTH)
        if checks.text("method", method) not in METHODS:
            raise ValueError(f"method must be 'concat' or 'best_fit', got {checks.brief(method)}")
        if checks.text("too_long", too_long) not in TOO_LONG:
            raise ValueError(
                f"too_long must be 'split', 'truncate' or 'drop', got {checks.brief(too_long)}"
            )
        size, values = checks.size("buffer_size", buffer_size), checked_values(padding_values)
        return Dataset(Pack(self._plan, row_length, method, size, values, too_long), name)

    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: Any = np.int64,
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, but components whose shape may vary become `Ragged`.

        After `map`, and for sources without a signature, that is every component with an axis.

        Args:
            row_splits_dtype: The dtype of the offsets: int64 or int32.
        """
        size = checks.size("batch_size", batch_size)
        drop = checks.flag("drop_remainder", drop_remainder)
        offsets = number_dtype("row_splits_dtype", row_splits_dtype)
        if offsets not in (np.int32, np.int64):
            raise ValueError(f"row_splits_dtype must be int32 or int64, got {offsets}")
        return Dataset(RaggedBatch(self._plan, (size,), drop, offsets), name)

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """`unbatch` and then `batch`. A list of sizes is used in turn, over and over."""
        is_list = isinstance(batch_size, list | tuple) or getattr(batch_size, "ndim", 0) > 0
        sizes = checks.sizes("batch_size", batch_size if is_list else [batch_size])
        if not sizes:
            raise ValueError("batch_size must hold at least one size")
        drop = checks.flag("drop_remainder", drop_remainder)
        in_turn = tuple(sizes if len(set(sizes)) > 1 else sizes[:1])
        return Dataset(Batch(RebatchedRows(self._plan), in_turn, drop), name)

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Runs of elements. Each component of a window is a dataset, for `flat_map` to read.

        Args:
            size: Elements in a window.
            shift: The distance between the starts of windows; by default `size`.
            stride: The distance between the elements of a window.
            drop_remainder: Leave out the last windows, which are short.
        """
        size, stride = checks.size("size", size), checks.size("stride", stride)
        shift = size if shift is None else checks.size("shift", shift)
        drop = checks.flag("drop_remainder", drop_remainder)
        return Dataset(Window(self._plan, size, shift, stride, drop, Dataset), name)

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Dataset], Dataset],
        window_size: int | None = None,
        window_size_func: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Collect elements by key, and deliver `reduce_func(key, window)` for each full window.

        At the end, the windows that are not full follow by rising key.

        Args:
            key_func: Returns an element's key, an integer.
            reduce_func: Turns a key and a dataset of its elements into a dataset.
            window_size: Elements in a window.
            window_size_func: Returns that size for a key, in place of `window_size`.
        """
        if (window_size is None) == (window_size_func is None):
            raise ValueError("give window_size or window_size_func, and not both")
        size: int | Callable[..., Any] = (
            checks.size("window_size", window_size)
            if window_size_func is None
            else checks.function("window_size_func", window_size_func)
        )
        groups = GroupByWindow(self._plan, checks.function("key_func", key_func), size, Dataset)
        return Dataset(ReduceGroups(groups, _returning_plan("reduce_func", reduce_func)), name)

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of elements with similar lengths.

        Args:
            element_length_func: Returns an element's length, such as `len`.
            bucket_boundaries: Rising lengths, each of which begins a new bucket.
            bucket_batch_sizes: The batch size of each bucket: one more than there are boundaries.
            padded_shapes: As for `padded_batch`.
            padding_values: As for `padded_batch`.
            pad_to_bucket_boundary: Pad axes of unknown size to the bucket's boundary less one.
                Lengths in the last bucket are then errors.
            no_padding: Batch as `batch` does.
            drop_remainder: Leave out the batches that are short at the end.
        """
        boundaries = checks.sequence("bucket_boundaries", bucket_boundaries)
        pads = not checks.flag("no_padding", no_padding)
        plan = Bucket(
            self._plan,
            checks.function("element_length_func", element_length_func),
            [checks.integer("bucket_boundaries", edge, 1, 2**62) for edge in boundaries],
            checks.sizes("bucket_batch_sizes", bucket_batch_sizes),
            Padding(padded_shapes, padding_values) if pads else None,
            pad_to_boundary=checks.flag("pad_to_bucket_boundary", pad_to_bucket_boundary) and pads,
            drop_remainder=checks.flag("drop_remainder", drop_remainder),
        )
        return Dataset(plan, name)

    def unbatch(self, name: str | None = None) -> Dataset:
        """Split each element along its first axis."""
        return Dataset(Unbatch(self._plan), name)

    # Running

    def prefetch(
        self,
        buffer_size: int | None,
        name: str | None = None,
        *,
        workers: int | None = None,
        executor: str = "thread",
    ) -> Dataset:
        """Prepare elements ahead of their use, on a thread or in workers.

        Workers run all that comes before, batching included. They divide whole partitions, or
        whole batches by position; a pipeline with neither runs in one, and `explain` says why.
        Elements, errors and states are the same as without workers.

        Args:
            buffer_size: How many elements to keep ready. `AUTOTUNE` and None choose a number.
            workers: How many; None means one. `AUTOTUNE` takes as many of the rank's cores as help.
            executor: `"thread"`, `"process"` or `"ray"`. The last two pickle the pipeline.
        """
        given = checks.AUTOTUNE if buffer_size is None else buffer_size
        size = checks.size_or_autotune("buffer_size", given, 0)
        return Dataset(prefetch(self._plan, size, workers, executor), name)

    def prefetch_to_device(
        self, device: Any, buffer_size: int | None = 2, name: str | None = None
    ) -> Dataset:
        """Copy elements to a device ahead of their use. Make this the last operator.

        Numbers become the framework's arrays, also inside `Ragged` and `Sparse`; text stays on the
        host. On CUDA the copies run from pinned memory on a stream of their own. An integer that
        JAX would cut to 32 bits is a `DataError`.

        Args:
            device: A torch device or its name, a JAX device, or a JAX sharding.
            buffer_size: Elements to keep ready on the device. None and `AUTOTUNE` mean 2.
        """
        size = checks.parallelism("buffer_size", buffer_size) or checks.AUTOTUNE
        target = resolve_device("device", device, num_shards=self._plan.facts.shards)
        plan = self._plan
        if target.joins_ranks:
            plan = with_equal_slices(plan, "a sharding over several processes")
        return Dataset(
            prefetch_to_device(plan, target, 2 if size == checks.AUTOTUNE else size), name
        )

    def cache(
        self,
        filename: str | os.PathLike[str] = "",
        name: str | None = None,
        *,
        version: str | int | None = None,
    ) -> Dataset:
        """Keep the first whole pass, in memory or in `filename`, and read that from then on.

        What comes before the cache always runs as in its first epoch, so shuffle and augment
        after it. The file outlives the process. A pipeline with other operators, functions, arrays
        or files writes it anew.

        Args:
            version: Stands for the functions, which are then not examined. Change it when they
                would give other rows.
        """
        if isinstance(filename, str | bytes) and not filename and version is None:
            return Dataset(MemoryCache(self._plan), name)
        from headrace._core.ops.caching.cache_file import FileCache, checked_path
        from headrace._core.ops.caching.provenance import checked_version

        if isinstance(filename, str | bytes) and not filename:
            raise ValueError("version needs a filename: a cache in memory ends with its dataset")
        path = checked_path(checks.path("filename", filename))
        keep_for(self._plan.seeds, path)
        return Dataset(FileCache(self._plan, path, checked_version(version)), name)

    def save(
        self,
        path: str | os.PathLike[str],
        compression: str | None = None,
        shard_func: None = None,
        checkpoint_args: None = None,
        *,
        version: str | int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the first epoch to a folder of Parquet files, which `Dataset.load` reads.

        A dataset that the folder holds is replaced only once the new one is whole. If this is
        killed, or an element fails, the same call goes on where it was. It starts again if a
        function, an array or a file has changed.

        Args:
            path: A folder, or a URL.
            compression: ZSTD, SNAPPY, GZIP, or None.
            shard_func: Must be None, as must `checkpoint_args`.
            version: As for `cache`.
        """
        from headrace._core.saving import api

        unsupported = {"shard_func": shard_func, "checkpoint_args": checkpoint_args}
        plan, first = self._plan, self.iterator(0)
        api.save(plan, first, path, compression, storage_options, version, **unsupported)

    @staticmethod
    def load(
        path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        element_spec: Any = None,
        compression: str | None = None,
        reader_func: None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """The elements that `save` wrote, in their order. They can be read by position.

        Args:
            path: A folder, or a list of folders whose elements are alike.
            element_spec: Not needed, nor is `compression`: the folder records both.
            reader_func: Must be None.
        """
        from headrace._core.saving import api

        return Dataset(api.load(path, compression, storage_options, reader_func=reader_func), name)

    def snapshot(
        self,
        path: str | os.PathLike[str],
        compression: str | None = "AUTO",
        reader_func: None = None,
        shard_func: None = None,
        name: str | None = None,
        *,
        version: str | int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """`save` now, unless `path` holds this pipeline's elements already; then `load`.

        Each pipeline has a folder of its own in `path`, by its operators, functions, arrays and
        files. `version` is as for `cache`.
        """
        from headrace._core.saving import api

        name, unsupported = _name(name), {"reader_func": reader_func, "shard_func": shard_func}
        keep_for(self._plan.seeds, str(path))
        plan, first = self._plan, self.iterator(0)
        return Dataset(
            api.snapshot(plan, first, path, compression, storage_options, version, **unsupported),
            name,
        )

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Set options for the whole pipeline. For each setting, the last one given wins."""
        if not isinstance(options, Options):
            raise TypeError(f"options must be an hr.Options, got {checks.brief(options)}")
        return Dataset(WithOptions(self._plan, options), name)

    def options(self) -> Options:
        """The options that apply to this dataset."""
        return self._plan.options

    def iterator(self, epoch: int | None = None) -> Iterator:
        """An iterator over the next epoch; or over the one given, which uses up no epoch."""
        return Iterator(self._plan, epoch)

    def __iter__(self) -> Iterator:
        return Iterator(self._plan)

    def as_numpy_iterator(self) -> Iterator:
        """The same as `iter(dataset)`: elements are always NumPy's."""
        return Iterator(self._plan)

    # Frameworks

    def to_keras(
        self,
        *,
        feature_columns: Sequence[Any] | None = None,
        class_weight: Mapping[int, float] | None = None,
    ) -> Any:
        """These batches in the form that Keras 3's `fit`, `evaluate` and `predict` take.

        Args:
            feature_columns: Their lookups, hashes and crosses are done in the pipeline, for an
                `hr.keras.DenseFeatures` of the same columns.
            class_weight: A weight for each label.
        """
        require("keras", "keras")
        from headrace.keras.adapter import KerasData

        return KerasData(self._plan, feature_columns, class_weight)

    def to_torch(self, *, strict: bool = True) -> Any:
        """A torch `IterableDataset` of tensors, with `state_dict` and `load_state_dict`.

        It is a complete loader: iterate over it, or give it to Lightning. It also has an iterator's
        `stats`, `origins` and `skip`.

        Args:
            strict: For every `load_state_dict` that is not told otherwise, such as those that
                Lightning and `torch.distributed.checkpoint` call.
        """
        require("torch", "torch")
        from headrace.torch.dataset import torch_dataset

        return torch_dataset(self._plan, strict=strict)

    # Looking

    @property
    def element_spec(self) -> Any:
        """A `TensorSpec` for each component, nested like the elements.

        After `map`, and for sources without a signature, it describes one element, computed when
        you ask and without using up an epoch.
        """
        return self._plan.spec_for_user()

    def at(self, index: int, *, epoch: int = 0) -> Any:
        """Element `index` of the given epoch, which is not used up.

        It is read by position where the pipeline allows that; otherwise the elements before it are
        skipped. A negative index counts from the end, if the length is known.

        Raises:
            IndexError: There is no such element.
        """
        position = checks.integer("index", index, -MAX_POSITION, MAX_POSITION // 2)
        return element_at(self._plan, position, checks.integer("epoch", epoch, 0, checks.INT64_MAX))

    def cardinality(self) -> int:
        """The number of elements, `INFINITE_CARDINALITY` (-1) or `UNKNOWN_CARDINALITY` (-2)."""
        return self._plan.cardinality

    def __len__(self) -> int:
        count = self._plan.cardinality
        if not 0 <= count <= sys.maxsize:
            reason = "is infinite" if count == INFINITE_CARDINALITY else "has an unknown length"
            reason = "is too long for len()" if count > 0 else reason
            raise TypeError(f"the dataset {reason}; cardinality() works for every dataset")
        return count

    def __bool__(self) -> bool:
        return True

    def __sizeof__(self) -> int:
        # Windows hold their rows, and the memory budget must see that.
        return 1024 + (self._plan.rows.nbytes if isinstance(self._plan, HeldRows) else 0)

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """The last result of `state = reduce_func(state, element)` over one epoch.

        The state is converted like an element, so a list becomes an array or a tuple. To collect
        elements, use `list(dataset)`.
        """
        function = checks.function("reduce_func", reduce_func)
        _name(name)
        if self._plan.facts.endless:
            raise ValueError("reduce would never end on an infinite dataset; use take first")
        with self.iterator() as elements:
            return fold(elements, initial_state, function)

    def get_single_element(self, name: str | None = None) -> Any:
        """The dataset's only element. Raises ValueError if it has none, or more than one."""
        _name(name)
        with self.iterator() as elements:
            found = list(itertools.islice(elements, 2))
        if len(found) != 1:
            count = "more than one" if found else "none"
            raise ValueError(f"get_single_element needs exactly one element, but there is {count}")
        return found[0]

    def explain(self) -> str:
        """A table of the operators, their numbers of elements, and how each will run."""
        return explain.explain(lower(self._plan))

    def show(self, n: int = 16, *, path: str | os.PathLike[str] | None = None) -> Any:
        """A sheet of the first `n` rows of the next epoch, which is not used up.

        Batches are taken apart. In a notebook, pictures and masks show as pictures, each beside the
        rest of its row and its origin. A terminal prints only the text.

        Args:
            n: The number of rows.
            path: A file to write the sheet to, as HTML that needs no other file.
        """
        from headrace._core.notebook.sheet import Sheet
        from headrace._core.storage import urls, whole_files

        count = checks.integer("n", n, 1, 10_000)
        name = None if path is None else urls.checked_path("path", path, urls.storage_options(None))
        with trial_iterator(self._plan) as elements:
            sheet = Sheet(self._plan, elements, count)
        if name is not None:
            whole_files.write_whole(name, sheet.page().encode())
        return sheet

    def _repr_html_(self) -> str:
        from headrace._core.notebook.table import as_html

        return as_html(self._plan)

    def __repr__(self) -> str:
        plan = self._plan
        is_quick = plan.facts.spec_is_known and plan.facts.node_count < 10_000
        spec = describe(plan.spec()) if is_quick else "elements"
        spec = spec if len(spec) <= 200 else spec[:197] + "..."
        return f"<Dataset {plan.operator}: {explain.count_in_words(plan)} {spec}>"


def plan_of(name: str, dataset: Any) -> Node:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{name} must be a Dataset, got {checks.brief(dataset)}")
    return dataset._plan


def _plans_of(name: str, datasets: Any) -> tuple[Node, ...]:
    plans = tuple(plan_of(f"each of {name}", item) for item in checks.sequence(name, datasets))
    if not plans:
        raise ValueError(f"{name} must hold at least one dataset")
    return plans


def _returning_plan(name: str, function: Any) -> Callable[..., Node]:
    return functools.partial(_plan_from, name, checks.function(name, function))  # It pickles.


def _plan_from(name: str, function: Callable[..., Any], *arguments: Any) -> Node:
    return lower_inner(plan_of(f"the result of {name}", function(*arguments)))


def _name(name: Any) -> str | None:
    return None if name is None else checks.text("name", name)


def _parallel_calls(num_parallel_calls: Any, deterministic: Any = None) -> int | None:
    checks.optional_flag("deterministic", deterministic, True)
    return checks.parallelism("num_parallel_calls", num_parallel_calls)


def _order_seed(seed: Any, reshuffle_each_iteration: Any) -> Seed:
    varies = checks.optional_flag("reshuffle_each_iteration", reshuffle_each_iteration, True)
    return Seed(checks.seed("seed", seed), varies=varies)
