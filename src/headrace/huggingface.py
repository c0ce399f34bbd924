"""Hugging Face's `Trainer`, fed by a dataset of batches."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from headrace._core.data.extras import require

require("transformers", "huggingface")

import transformers  # noqa: E402
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint  # noqa: E402

from headrace._core.data import checks  # noqa: E402
from headrace._core.data.errors import CheckpointError  # noqa: E402
from headrace._core.storage.atomic import AtomicFile  # noqa: E402
from headrace.accelerate import AllRanks, process_batches  # noqa: E402
from headrace.dataset import Dataset  # noqa: E402
from headrace.torch.dataset import TorchDataset, torch_dataset  # noqa: E402

__all__ = ["Trainer"]

_STATE_FILE = "headrace_state.json"

if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    raise ImportError(
        f"the Trainer of transformers {transformers.__version__} cannot be kept from skipping "
        "batches; install transformers>=5.27"
    )


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose `train_dataset` is a `Dataset` of global batches.

    Each process trains on its slice of every batch. Checkpoints hold the place in the data, and
    `train(resume_from_checkpoint=...)` goes on from it without replay. The batches are the model's
    inputs as they are: no collator runs, and no column is removed.
    """

    _resumed_from: str | None = None
    _places: AllRanks | None = None

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        folder = resume_from_checkpoint or None
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change the dataset's batches; unset it")
        self._resumed_from = None if self.args.ignore_data_skip else folder
        self._places = None
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        batches = self.train_dataset
        if not isinstance(batches, Dataset):
            raise TypeError(
                "train_dataset must be a Dataset of batches, without to_torch(); got "
                f"{checks.brief(batches)}"
            )
        loader = torch_dataset(process_batches(batches._plan, self.accelerator, "Trainer"))
        if self.is_in_train and self._places is None:  # A callback may ask for another loader.
            self._places = AllRanks(loader)
            if self._resumed_from is not None:
                _restore(self._places, os.path.join(self._resumed_from, _STATE_FILE))
        return loader if hasattr(loader, "__len__") else _OwnEpochs(loader)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        # This is how a checkpoint begins. `on_save` comes after older ones have been deleted.
        checkpoint = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        if self._places and output_dir and os.path.basename(output_dir) == checkpoint:
            content = json.dumps(self._places.state_dict()).encode()
            if self.args.should_save:
                os.makedirs(output_dir, exist_ok=True)
                with AtomicFile(os.path.join(output_dir, _STATE_FILE)) as draft:
                    draft.file.write(content)
        super().save_model(output_dir, *args, **kwargs)


def _restore(places: AllRanks, path: str) -> None:
    try:
        with open(path, "rb") as file:
            saved = {"ranks": list(json.load(file)["ranks"])}
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise CheckpointError(
            f"{path} is missing or damaged ({error}); use a checkpoint that this Trainer wrote, "
            "or set ignore_data_skip=True to start the epoch afresh"
        ) from None
    try:
        places.load_state_dict(saved)
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None


class _OwnEpochs(Iterable[Any]):
    """Hides `set_epoch`: without a length, a resumed Trainer counts its epochs from 0 again."""

    def __init__(self, loader: TorchDataset) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)
