"""`Trainer`."""

import copy
import json
import os
from collections.abc import Generator
from typing import Any

import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from headrace._core.data import checks
from headrace._core.data.errors import CheckpointError
from headrace._core.plan.shares import Turns
from headrace._core.planner.data_parallel import own_state
from headrace._core.storage.atomic import AtomicFile
from headrace.accelerate import process_batches, replica_of
from headrace.dataset import Dataset
from headrace.huggingface.epochs import CountedEpochs
from headrace.huggingface.evaluation import Evaluation
from headrace.huggingface.inputs import ModelInputs
from headrace.huggingface.preemption import agree_on_checkpoints
from headrace.torch import process_group
from headrace.torch.dataset import TorchDataset, torch_dataset

_STATE_FILE = "headrace_state.json"

if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    raise ImportError(
        f"the Trainer of transformers {transformers.__version__} cannot be kept from skipping "
        "batches; install transformers>=5.27"
    )


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose datasets are `Dataset`s of global batches.

    Each process trains on its slice of every batch, and evaluation counts each row once.
    Checkpoints hold the place in the data, and `train(resume_from_checkpoint=...)` goes on from it
    without replay. No collator runs, and no column is removed. Ids and labels become int64, and
    the documents of a packed row are kept apart.

    `train(..., strict=False)` lets the dataset differ from the saved one, as in `load_state_dict`.
    It needs `max_steps`, since a change alters the number of steps in an epoch.
    """

    train_dataset: Any
    _resumed_from: str | None = None
    _strict = True
    _steps: "_Steps | None" = None
    _epochs: CountedEpochs
    _evaluation: Evaluation | None = None

    def _validate_args(self) -> None:
        # Trainer would ask for max_steps where a dataset has no length.
        batches, self.train_dataset = self.train_dataset, None
        try:
            super()._validate_args()
        finally:
            self.train_dataset = batches

    def train(
        self, resume_from_checkpoint: Any = None, *args: Any, strict: bool = True, **kwargs: Any
    ) -> Any:
        self._strict = checks.flag("strict", strict)
        if not self._strict and self.args.max_steps <= 0:
            raise ValueError(
                "strict=False needs max_steps, since a changed dataset has another number of "
                "steps in an epoch"
            )
        folder = resume_from_checkpoint or None
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change the dataset's batches; unset it")
        self._resumed_from = None if self.args.ignore_data_skip else folder
        self._steps, self._epochs = None, CountedEpochs()
        callbacks = self.callback_handler.callbacks
        agree_on_checkpoints(callbacks)
        callbacks.insert(0, self._epochs)
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.remove_callback(self._epochs)

    def _replica(self) -> Turns:
        return replica_of(self.accelerator, self.get_tp_size())

    def get_train_dataloader(self) -> Any:
        batches = self.train_dataset
        if not isinstance(batches, Dataset):
            raise TypeError(
                "train_dataset must be a Dataset of batches, without to_torch(); got "
                f"{checks.brief(batches)}"
            )
        plan = process_batches(batches._plan, self.accelerator, self._replica(), "Trainer")
        loader = torch_dataset(plan)
        is_training = self.is_in_train and self._steps is None  # A callback may ask for a loader.
        uses_length = self._strict and hasattr(loader, "__len__")
        if is_training and self._resumed_from is not None:
            uses_length &= self._restore(loader, os.path.join(self._resumed_from, _STATE_FILE))
        steps = (_SizedSteps if uses_length else _Steps)(loader, self)
        if is_training:
            self._steps = steps
        return steps

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        if args.max_steps <= 0 and self._steps and not isinstance(self._steps, _SizedSteps):
            loader, args = self._steps.loader, copy.copy(args)
            if self._resumed_from is None:
                loader.set_epoch(0)
            args.max_steps = self._epochs.steps_of_run(loader._plan, args)
        return super().set_initial_training_values(args, dataloader)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        # This is how a checkpoint begins. `on_save` comes after older ones have been deleted.
        checkpoint = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        if self._steps and output_dir and os.path.basename(output_dir) == checkpoint:
            states = process_group.gather(self._steps.finished_state())
            if self.args.should_save:
                os.makedirs(output_dir, exist_ok=True)
                content: dict[str, Any] = {"ranks": states, "batches": self._epochs.batches}
                if not isinstance(self._steps, _SizedSteps):
                    content["sized"] = False
                with AtomicFile(os.path.join(output_dir, _STATE_FILE)) as draft:
                    draft.file.write(json.dumps(content).encode())
        super().save_model(output_dir, *args, **kwargs)

    def _restore(self, loader: TorchDataset, path: str) -> bool:
        """Returns whether the epoch still follows from the step and the dataset's length."""
        try:
            with open(path, "rb") as file:
                saved = json.load(file)
            states, batches = list(saved["ranks"]), list(map(int, saved.get("batches", ())))
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise CheckpointError(
                f"{path} is missing or damaged ({error}); use a checkpoint that this Trainer "
                "wrote, or set ignore_data_skip=True to start the epoch afresh"
            ) from None
        try:
            loader.load_state_dict(own_state(states, process_group.ranks()), strict=self._strict)
        except CheckpointError as error:
            raise CheckpointError(f"{path}: {error}") from None
        if len(states) == process_group.ranks().total:  # Others may take other numbers of steps.
            self._epochs.batches = batches
        return saved.get("sized") is not False

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if isinstance(data, Dataset | TorchDataset):
            return Evaluation(self, data, self._replica())
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Dataset | TorchDataset):
            return Evaluation(self, test_dataset, self._replica())
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        usual: Any = self.gather_function  # type: ignore[has-type]
        self._evaluation, self.gather_function = dataloader, dataloader.gather
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._evaluation, self.gather_function = None, usual
        return output._replace(num_samples=dataloader.total_rows)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        loss, *others = super().prediction_step(model, inputs, *args, **kwargs)
        if self._evaluation and loss is not None:
            loss = self._evaluation.loss_of_step(loss, inputs)
        return loss, *others


class _Steps:
    """The training loader. It has no `set_epoch`, since without a length a resumed Trainer counts
    its epochs from 0 again.
    """

    def __init__(self, loader: TorchDataset, trainer: Trainer) -> None:
        self.loader, self._trainer = loader, trainer
        self._step_began: tuple[int, dict[str, Any]] = -1, {}

    def finished_state(self) -> dict[str, Any]:
        """The place after the last finished step. Trainer fetches a step's batches in advance."""
        step, state = self._step_began
        return state if step == self._trainer.state.global_step else self.loader.state_dict()

    def __iter__(self) -> Generator[Any, None, None]:
        trainer, batches = self._trainer, iter(self.loader)
        inputs_of = ModelInputs(trainer.model, trainer.label_names)
        # Without a length, Trainer would go on from its last checkpoint with a step too many.
        while not (self is trainer._steps and trainer.state.global_step >= trainer.state.max_steps):
            self._step_began = trainer.state.global_step, self.finished_state()
            try:
                batch = next(batches)
            except StopIteration:
                return
            yield inputs_of(batch)


class _SizedSteps(_Steps):
    def __len__(self) -> int:
        return self.loader._plan.cardinality

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
