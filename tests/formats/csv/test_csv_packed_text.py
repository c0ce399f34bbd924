"""Text that crosses the shuffle of `make_csv_dataset` packed is the text of an unshuffled read."""

import csv
import random

import pytest

import headrace as hr

ODD_CELLS = ["é", "sixteen letters.", 'a "quoted", cell', '"', "x" * 300]


def cell(rng, odd_share):
    if rng.random() < odd_share:
        return rng.choice(ODD_CELLS)
    return "".join(rng.choices("ab\x7f ", k=rng.choice([0, 1, 2, 3, rng.randrange(16)])))


def listed(batches):
    return [{name: (c.dtype, c.tolist()) for name, c in batch.items()} for batch in batches]


@pytest.mark.filterwarnings("ignore:ignore_errors dropped")
@pytest.mark.parametrize("seed", range(8))
def test_shuffled_text_is_unchanged(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "table.csv"
    encoding, drops = rng.choice(["utf-8", "utf-8", "cp1252"]), seed % 2 == 1
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["short", "rarely_odd", "odd", "raw", "number"])
        for row in range(9000):
            number = "bad" if drops and row % 1000 == 999 else row
            writer.writerow([*(cell(rng, share) for share in (0, 0.0003, 0.3, 0.0003)), number])
    defaults = ["a default that is too long to pack", "", "é", b"\xff", 0]
    size, buffer = rng.choice([50, 700, 5000]), rng.choice([10, 1500, 20_000])

    def read(**options):
        batches = hr.make_csv_dataset(
            path,
            size,
            None,
            defaults,
            encoding=encoding,
            ignore_errors=drops,
            num_epochs=1,
            **options,
        )
        return batches.with_options(hr.Options(memory_budget=(1 << 20) + 3000 * max(size, buffer)))

    expected = listed(read(shuffle=False).unbatch().shuffle(buffer, seed).batch(size))
    shuffled = read(shuffle_buffer_size=buffer, shuffle_seed=seed)
    iterator = iter(shuffled)
    first = [next(iterator) for _ in range(rng.randint(1, len(expected) - 1))]
    (resumed := iter(shuffled)).load_state_dict(iterator.state_dict())
    assert listed([*first, *iterator]) == expected
    assert listed(resumed) == expected[len(first) :]
