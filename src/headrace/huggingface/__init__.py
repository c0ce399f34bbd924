"""Hugging Face's `Trainer`, fed by a dataset of batches."""

from headrace._core.data.extras import require

require("transformers", "huggingface")

from headrace.huggingface.trainer import Trainer  # noqa: E402

__all__ = ["Trainer"]
