"""From the network's candidates to one box an object."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vrf_perception.detections import Detections
from vrf_perception.errors import InferenceError
from vrf_perception.inference.suppression import KEPT, UNDECIDED, suppress, suppress_in_graph

CANDIDATES = 4000  # a canvas; MFA-YOLO gives each object several
JUDGED_IN_GRAPH = 1024  # the cost is quadratic, so a more crowded canvas is left to the host


class Candidates(NamedTuple):
    """One canvas's raw output. With a `verdict` on its first rows, the rows are sorted best first."""

    boxes: np.ndarray  # [N, 4]
    logits: np.ndarray  # [N, classes]
    verdict: np.ndarray | None = None


def shortlist(boxes: Tensor, logits: Tensor) -> Tensor:
    """The best candidates and their verdicts, packed as [B, N, 4 + classes + 1], with no host sync. NaN sorts first."""
    best = logits.amax(-1).topk(min(CANDIDATES, logits.shape[1])).indices
    rows = torch.cat((boxes, logits, torch.full_like(boxes[..., :1], UNDECIDED)), -1).take_along_dim(best[..., None], 1)
    rows[:, :JUDGED_IN_GRAPH, -1] = suppress_in_graph(rows[:, :JUDGED_IN_GRAPH, :4])
    return rows


def unpack(packed: np.ndarray) -> list[Candidates]:
    return [Candidates(rows[:, :4], rows[:, 4:-1], rows[:, -1]) for rows in packed]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def select(candidates: Candidates, threshold: float) -> Detections:
    """The objects that reach `threshold`, best first, in canvas pixels."""
    boxes, logits, verdict = candidates
    by_class = np.ascontiguousarray(logits.T)
    if not (np.isfinite(by_class).all() and np.isfinite(boxes).all()):
        raise InferenceError("the network's output is not finite")
    best = by_class.max(0)
    rows = np.flatnonzero(sigmoid(best) >= threshold)
    rows = rows[np.argsort(-best[rows], kind="stable")[:CANDIDATES]]
    if verdict is None or (verdict[rows] == UNDECIDED).any():
        rows = rows[suppress(boxes[rows])]
    else:
        rows = rows[verdict[rows] == KEPT]
    return Detections(boxes[rows], sigmoid(logits[rows]))
