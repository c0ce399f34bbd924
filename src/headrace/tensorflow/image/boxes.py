"""Choosing among boxes."""

from typing import Any

import numpy as np

from headrace.tensorflow.conversion import alike
from headrace.tensorflow.wrapping import op


@op
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -np.inf,
) -> Any:
    corners, values = alike(boxes, scores)
    if values.ndim != 1 or corners.shape != (len(values), 4) or not 0 <= iou_threshold <= 1:
        raise ValueError(
            "boxes needs four numbers for each score, and iou_threshold is from 0 to 1"
        )
    low, high = np.sort(corners.reshape(-1, 2, 2), axis=1).swapaxes(0, 1)
    areas, order = (high - low).prod(axis=1), np.argsort(-values, kind="stable")
    left, kept = order[values[order] > float(score_threshold)], list[int]()
    while len(left) and len(kept) < int(max_output_size):
        best, left = left[0], left[1:]
        sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
        shared = sides.clip(0).prod(axis=1)
        left = left[shared <= float(iou_threshold) * (areas[best] + areas[left] - shared)]
        kept.append(best)
    return np.array(kept, np.int32)
