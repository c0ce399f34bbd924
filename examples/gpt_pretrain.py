"""Pre-train across kills and rank counts, with a growing batch and context, and skip a step.

pip install "tokenizers<1"
python examples/gpt_pretrain.py

It downloads GPT-2's tokenizer. At the end it checks that no token was lost or repeated.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import gpt_train
from gpt_corpus import CREDIT, write_corpus

STEPS, SUSPECT_STEP = 20, 12


def torchrun(ranks: int, *arguments: object) -> list[dict[str, Any]]:
    """Run gpt_train.py on this machine, and return what it says of each step."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [gpt_train.__file__, *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    run = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True)
    steps = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
    was_killed = "--die-after" in arguments and "SIGKILL" in run.stderr
    if run.returncode and not was_killed:
        sys.exit(run.stderr)
    first, last = steps[0], steps[-1]
    print(
        f"{ranks} ranks took steps {first['step']} to {last['step']}, with a loss from "
        f"{first['loss']:.2f} to {last['loss']:.2f}" + ", and got SIGKILL" * was_killed
    )
    return steps


def check_tokens(folder: Path, steps: list[dict[str, Any]]) -> None:
    """In each partition, the steps must hold each source's tokens from its start, without a gap."""
    taken = defaultdict(list)
    for path, row, tokens in (piece for step in steps for piece in step["pieces"]):
        taken[path, row] += tokens
    total, partitions = sum(map(len, taken.values())), gpt_train.PARTITIONS
    for source in gpt_train.WEIGHTS:
        count, dealt = 0, gpt_train.documents(folder, source).batch(partitions)
        for k in range(partitions):
            with iter(dealt.shard_batches(partitions, k, partitions=partitions)) as documents:
                for (whole,) in documents:
                    (origin,) = documents.origins()
                    tokens = taken.pop(origin, [])
                    assert tokens == whole[: len(tokens)].tolist(), f"{origin} has other tokens"
                    count += len(tokens)
                    if len(tokens) < len(whole):
                        break
        print(f"{count / total:.0%} of the tokens are from {source}")
    assert not taken, f"tokens were lost before {next(iter(taken))}"
    print(f"None of {total} tokens was lost or repeated")


def main(folder: Path) -> None:
    print(CREDIT)
    write_corpus(folder)
    first = torchrun(2, folder, STEPS, "--batch-size", 4, "--length", 16, "--die-after", 7)
    grown = folder, STEPS, "--batch-size", 8, "--length", 32
    second = torchrun(4, *grown, "--die-after", SUSPECT_STEP)

    suspect = second[-1]  # Say that its loss has spiked.
    print(f"Step {suspect['step']} held these documents, and will be skipped:")
    for path, row in dict.fromkeys((path, row) for path, row, _ in suspect["pieces"]):
        print(f"  row {row} of {Path(path).name}")
    third = torchrun(2, *grown, "--skip", SUSPECT_STEP)

    # A step that was taken again after a kill counts once.
    trained = list({step["step"]: step for step in first + second + third}.values())
    check_tokens(folder, [*trained[: SUSPECT_STEP - 1], suspect, *trained[SUSPECT_STEP - 1 :]])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
