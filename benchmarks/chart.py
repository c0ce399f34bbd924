"""A bar chart of the speeds beside other libraries, drawn from the rows of the results table."""

import math
from collections.abc import Iterable, Iterator
from html import escape

from benchmarks.peers import DATALOADER, GRAIN, TF_DATA

PEERS = (DATALOADER, GRAIN, TF_DATA, "TensorFlow", "torch", "Hugging Face", "webdataset", "DALI")
PORTED = ("folders", "cached", "masks", "row_augment", "text", "audio", "steps")
GROUPS = {
    "Beside a trainer": ("trainer", "handover"),
    "Whole jobs": (*PORTED, "unchanged", "pretrain", "clicks", "remote", "jpeg"),
}
OTHERS = "Single steps"
WIDTH, LABEL_WIDTH, ROW_HEIGHT, TOP = 860, 400, 22, 56
LOWEST, HIGHEST = 0.5, 128  # The axis is logarithmic, so that a loss shows as much as a win.


def ratios(rows: Iterable[str]) -> Iterator[tuple[str, str, float]]:
    for row in rows:
        name, measure, _, beside, measured, *_ = (cell.strip(" `") for cell in row.split("|")[1:])
        peer = next((peer for peer in PEERS if beside.startswith(peer)), None)
        if peer and measured.endswith("x") and beside.endswith("/s"):
            label = measure if peer in measure else f"{peer}, {measure}"
            yield name, f"{name}: {label}", float(measured[:-1])


def place(ratio: float) -> float:
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST, HIGHEST / LOWEST)
    return LABEL_WIDTH + share * (WIDTH - LABEL_WIDTH - 20)


def text(x: float, y: float, content: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def draw(rows: Iterable[str]) -> str:
    bars = list(ratios(rows))
    lines: list[tuple[str, float | None]] = []  # A heading has no ratio.
    headings = {name: heading for heading, names in GROUPS.items() for name in names}
    for heading in *GROUPS, OTHERS:
        group = [(label, x) for name, label, x in bars if headings.get(name, OTHERS) == heading]
        lines += [(heading, None), *group] if group else []
    height = TOP + ROW_HEIGHT * len(lines) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH / 2, 20, "headrace's speed over the fastest peer of each kind", "middle"),
    ]
    for tick in 1, 2, 5, 10, 20, 50:
        x, colour = place(tick), "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {TOP - 6}V{height - 6}" stroke="{colour}"/>')
        parts.append(text(x, TOP - 12, f"{tick}×", "middle"))
    for number, (label, ratio) in enumerate(lines):
        y = TOP + ROW_HEIGHT * number
        if ratio is None:
            parts.append(f'<g font-weight="bold">{text(10, y + 13, label, "start")}</g>')
            continue
        left, right = sorted([place(1), place(ratio)])
        colour = "#2b6cb0" if ratio >= 1 else "#c05621"
        parts += [
            text(LABEL_WIDTH - 8, y + 13, label, "end"),
            f'<path d="M{left:.0f} {y + 8}H{right:.0f}" stroke="{colour}" stroke-width="16"/>',
            text(right + 5, y + 13, f"{ratio:.3g}×", "start"),
        ]
    return "\n".join([*parts, "</svg>\n"])
