"""Small made-up folders of reviews and of sounds, for examples that are given no real ones."""

import wave
from pathlib import Path

import numpy as np

OPINIONS = {
    "neg": ["dull", "Awful", "slow", "clumsy", "forgettable"],
    "pos": ["moving", "Superb", "witty", "tense", "memorable"],
}
SUBJECTS = ["plot", "cast", "score", "ending", "camera work"]
PITCHES = {"down": (1500, 500), "level": (1000, 1000), "up": (500, 1500)}  # First and last, in Hz.
RATE = 16_000


def write_reviews(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for label, words in OPINIONS.items():
        (folder / label).mkdir()
        for number in range(160):
            lines = (
                f"The {rng.choice(SUBJECTS)} is {rng.choice(words)}."
                for _ in range(rng.integers(2, 7))
            )
            (folder / label / f"{number}.txt").write_text("<br />".join(lines))
    return folder


def write_whistles(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for label, ends in PITCHES.items():
        (folder / label).mkdir()
        for number in range(80):
            hertz = np.linspace(*ends, rng.integers(RATE * 3 // 4, RATE)) * rng.uniform(0.9, 1.1)
            sound = np.sin(2 * np.pi * hertz.cumsum() / RATE) + rng.normal(0, 0.2, len(hertz))
            with wave.open(str(folder / label / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes((8000 * sound).astype("<i2").tobytes())
    return folder
