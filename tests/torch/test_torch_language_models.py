"""The manual's recipes on real models, judged by each document's logits and loss on its own."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from golden.released.trainers import _own_accelerate_state

import headrace as hr
from headrace import Dataset

pytestmark = pytest.mark.filterwarnings("ignore")

PAGE = Path(__file__).parents[2] / "docs" / "language-models.md"


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The names that the page's recipes define, while their files exist."""
    names, text = {}, PAGE.read_text()
    with contextlib.chdir(tmp_path_factory.mktemp("manual")):
        exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)), names)
        torch.manual_seed(0)
        for weight in names["model"].parameters():  # Large, so that any leak moves the logits.
            torch.nn.init.normal_(weight)
        yield names


def documents_of(batch):
    for row, segments in enumerate(batch["segment_ids"]):
        for number in range(1, int(segments.max()) + 1):
            yield row, segments == number


def mean_loss(model, documents):
    """Of each document alone, over the labels of all."""
    total = count = 0
    for ids, labels in documents:
        logits = model(input_ids=ids[None].long()).logits[0]
        total += torch.nn.functional.cross_entropy(logits[:-1], labels[1:].long(), reduction="sum")
        count += (labels[1:] != -100).sum()
    return float(total / count)


@torch.no_grad()
@pytest.mark.parametrize("recipe", ["pre-training", "fine-tuning"])
def test_the_manuals_loop_treats_each_document_as_if_it_were_alone(manual, recipe):
    batches = manual["batches"](8, 0) if recipe == "pre-training" else manual["packed"]
    batch, model = next(iter(batches.to_torch())), manual["model"]
    ids, places = batch["input_ids"], list(documents_of(batch))
    assert len(places) > len(ids)
    output = manual["forward"](batch)
    for place in places:
        alone = model(input_ids=ids[place][None].long()).logits[0]
        assert (output.logits[place] - alone).abs().max() < 1e-3
    documents = [(ids[place], batch.get("labels", ids)[place]) for place in places]
    assert float(output.loss) == pytest.approx(mean_loss(model, documents), rel=1e-4)


def test_the_manuals_weights_are_shares_of_the_tokens(manual):
    rows = manual["batches"](1, 0).unbatch().take(800)
    texts = [manual["tokenizer"].decode(row["input_ids"].tolist()) for row in rows]
    shares = {name: np.mean([name in text for text in texts]) for name in manual["WEIGHTS"]}
    assert shares == pytest.approx(manual["WEIGHTS"], abs=0.03)


def llama():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=1, initializer_range=1.0)
    return transformers.LlamaForCausalLM(config)


TOKENS = [list(range(n, n + 2 + n % 4)) for n in range(1, 9)]


def from_json(folder):
    with open(folder / "tokens.jsonl", "w") as file:
        for ids in TOKENS:
            record = {"input_ids": ids, "labels": ids, "attention_mask": [1] * len(ids)}
            print(json.dumps(record), file=file)
    return hr.JsonLinesDataset(folder / "tokens.jsonl")


def narrow(_):
    ids = Dataset.range(len(TOKENS)).map(lambda n: np.array(TOKENS[n], np.uint16))
    return ids.pack(12, method="best_fit").map(lambda row: row | {"labels": row["input_ids"]})


def with_mask(row):
    return row | {"attention_mask": row["segment_ids"] > 0}


PADDING = {"padding_values": {"labels": -100}}
BATCHES = {
    "padded lists": lambda folder: from_json(folder).padded_batch(8, **PADDING),
    "packed lists": lambda folder: from_json(folder).pack(40, **PADDING).batch(8),
    "packed uint16": lambda folder: narrow(folder).batch(8),
    "packed, with a mask": lambda folder: narrow(folder).map(with_mask).batch(8),
}


@pytest.mark.parametrize("name", BATCHES)
def test_trainer_finds_the_loss_of_each_document_alone(name, tmp_path):
    with torch.no_grad():
        want = mean_loss(llama(), [(torch.tensor(ids),) * 2 for ids in TOKENS])
    with _own_accelerate_state():
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=True,
            use_cache=True,
            report_to="none",
            disable_tqdm=True,
            num_train_epochs=1,
            save_strategy="no",
        )
        batches = BATCHES[name](tmp_path)
        trainer = hr.huggingface.Trainer(llama(), arguments, None, batches, batches)
        assert trainer.evaluate()["eval_loss"] == pytest.approx(want, rel=1e-5)
        result = trainer.train()
    assert (result.global_step, result.training_loss) == (1, pytest.approx(want, rel=1e-5))
