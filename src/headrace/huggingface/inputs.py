"""Making a batch what a Hugging Face model expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

IGNORED_LABEL = -100
_INDEX_KEYS = ("_ids", "labels")  # How their names end.


class ModelInputs:
    """Widens ids and labels to int64, and keeps the documents of a packed row apart."""

    def __init__(self, model: Any, label_names: Sequence[str]) -> None:
        self._label_names = label_names
        self._configs = [
            part.config
            for part in model.modules()
            if isinstance(part, transformers.PreTrainedModel)
        ]
        generates = hasattr(model, "can_generate") and model.can_generate()
        self._predicts_next_token = generates and not model.config.is_encoder_decoder

    def __call__(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping):
            return batch
        inputs = {key: self._widened(key, value) for key, value in batch.items()}
        if isinstance(inputs.get("position_ids"), torch.Tensor):
            self._separate_documents(inputs)
        return inputs

    def _widened(self, key: str, value: Any) -> Any:
        is_index = str(key).endswith(_INDEX_KEYS) or key in self._label_names
        return value.long() if is_index and is_integer(value) else value

    def _separate_documents(self, inputs: dict[str, Any]) -> None:
        """A model goes by `position_ids` only if it has neither a cache nor a mask of padding."""
        for config in self._configs:
            if getattr(config, "use_cache", False):
                config.use_cache = False
        if not self._predicts_next_token:
            return
        if "segment_ids" in inputs and getattr(inputs.get("attention_mask"), "ndim", 0) == 2:
            del inputs["attention_mask"]
        labels, positions = inputs.get("labels"), inputs["position_ids"]
        if isinstance(labels, torch.Tensor) and labels.shape == positions.shape:
            # Or the document before would have to predict this one's first token.
            inputs["labels"] = labels.masked_fill(positions == 0, IGNORED_LABEL)


def is_integer(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.dtype == torch.bool:
        return False
    return not (value.is_floating_point() or value.is_complex())
