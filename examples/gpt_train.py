"""Pre-train a tiny GPT from raw text, on any number of ranks that divides 4.

torchrun --nproc-per-node 2 examples/gpt_train.py FOLDER STEPS --batch-size 8 --length 32

FOLDER holds the corpus and the checkpoints. gpt_pretrain.py makes one, and runs this script.
The ranks, the batch size and the length may all differ from those of the last checkpoint.
"""

import argparse
import json
import os
import signal
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tokenizers import Tokenizer
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

import headrace as hr

LONGEST_CONTEXT, PARTITIONS, WIDTH = 64, 4, 32
CHECKPOINT_EVERY = 5
WEIGHTS = {"manual": 0.5, "docstrings": 0.3, "code": 0.2}  # Shares of the tokens.

tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
END_OF_TEXT = tokenizer.token_to_id("<|endoftext|>")


def tokenize(record: dict[str, str]) -> Any:
    (encoding,) = tokenizer.encode_batch_fast([record["text"]])
    return np.array([*encoding.ids, END_OF_TEXT])


def documents(folder: Path, source: str) -> hr.Dataset:
    return (
        hr.JsonLinesDataset(folder / f"{source}-*.jsonl.zst")
        .shuffle(100, seed=0)
        .repeat()
        .filter(lambda record: len(record["text"]) >= 40)
        .map(tokenize)
    )


def batches(folder: Path, batch_size: int, length: int) -> hr.Dataset:
    """Each source is packed before it is mixed, so the weights count tokens and not documents."""
    rows = {source: documents(folder, source).pack(length) for source in WEIGHTS}
    return (
        hr.Dataset.mix(rows, WEIGHTS, seed=0)
        .batch(batch_size)
        .shard_batches(dist.get_world_size(), dist.get_rank(), partitions=PARTITIONS)
        .prefetch(2)
    )


def pieces_of(batch: dict[str, torch.Tensor], origins: list[hr.Origin]) -> list[Any]:
    """The file, the row and the tokens of each document, or part of one, in a batch."""
    tokens = [
        ids[segments == segment].tolist()
        for ids, segments in zip(batch["input_ids"], batch["segment_ids"], strict=True)
        for segment in range(1, int(segments.max()) + 1)
    ]
    return [(*origin, own) for origin, own in zip(origins, tokens, strict=True)]


class TinyGpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(tokenizer.get_vocab_size(), WIDTH)
        self.positions = nn.Embedding(LONGEST_CONTEXT, WIDTH)
        self.block = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, 0.0, batch_first=True)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.02)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The loss. A token attends to, and predicts, only those of its own document."""
        ids, segments = batch["input_ids"], batch["segment_ids"]
        visible = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.block(self.tokens(ids) + self.positions(batch["position_ids"]), ~visible)
        labels = ids.masked_fill(batch["position_ids"] == 0, -100)[:, 1:]
        logits = hidden[:, :-1] @ self.tokens.weight.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def train(
    folder: Path, steps: int, batch_size: int, length: int, skip: list[int], die_after: int | None
) -> None:
    ranks, rank = dist.get_world_size(), dist.get_rank()
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(TinyGpt())
    optimizer = torch.optim.AdamW(model.parameters(), 0.02)
    loader = batches(folder, batch_size, length).to_torch(strict=False)

    def checkpoint(step: int) -> dict[str, Any]:
        moments = get_optimizer_state_dict(model, optimizer)
        return {"model": model, "optimizer": moments, "loader": loader, "step": step}

    state = checkpoint(0)
    if saved := sorted(folder.glob("step-*/.metadata")):  # It is written last.
        dcp.load(state, checkpoint_id=saved[-1].parent)
        set_optimizer_state_dict(model, optimizer, state["optimizer"])

    elements = iter(loader)
    for step in range(state["step"] + 1, steps + 1):
        if step in skip:
            loader.skip(1)
        batch = next(elements)
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % CHECKPOINT_EVERY == 0:
            dcp.save(checkpoint(step), checkpoint_id=folder / f"step-{step:06}")
        parts: list[Any] = [None] * ranks
        dist.all_gather_object(parts, pieces_of(batch, loader.origins()))
        if rank == 0:
            pieces = [piece for part in parts for piece in part]
            print(json.dumps({"step": step, "loss": loss.item(), "pieces": pieces}), flush=True)
            if step == die_after:
                os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("--batch-size", type=int, default=8, help="over all ranks")
    parser.add_argument("--length", type=int, default=32, help=f"at most {LONGEST_CONTEXT}")
    parser.add_argument("--skip", type=int, nargs="*", default=[], help="steps to drop a batch at")
    parser.add_argument("--die-after", type=int)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(**vars(arguments))
    # Only once the model is gone: if its reducer is the last to hold the group, Gloo can deadlock.
    dist.barrier()
    dist.destroy_process_group()
