"""Label assignment: which predictions are trained on which object.

B is the batch size, G the padded number of objects, A the number of cells (anchors), Q of queries and C of classes.
Boxes are xyxy in pixels of the canvas. Shapes are fixed and nothing is read back to the host, as a CUDA graph requires.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vrf_perception.networks.grid import STRIDES, cell_centres
from vrf_perception.training.batch import BatchTargets

NEIGHBOURHOOD = 5  # side, in cells, of the square of candidates round an object's centre
MIN_HALF_SIZE = 6  # pixels; smaller objects are widened to this, so that each contains the centre of a cell
MATCHING_ROUNDS = 4  # of one-to-one matching; an object that is still unpaired after them gets no query
MIN_IOU = 0.05  # a query that overlaps an object less cannot be matched to it


class Assignment(NamedTuple):
    """Up to K predictions for each object."""

    row: Tensor  # [B, G, K] indices of the candidate cells or queries
    won: Tensor  # [B, G, K] whether the candidate is assigned to this object
    quality: Tensor  # [B, G, K] the target for the candidate's class score, in 0..1


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalized IoU of boxes that broadcast. Those of `a` may have a negative width or height."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        size = (high - low).clamp(min=0)
        return size[..., 0] * size[..., 1]

    (low_a, high_a), (low_b, high_b) = a.split(2, -1), b.split(2, -1)
    shared = area(low_a.maximum(low_b), high_a.minimum(high_b))
    hull = area(low_a.minimum(low_b), high_a.maximum(high_b))
    union = area(low_a, high_a) + area(low_b, high_b) - shared + 1e-6
    return shared / union, shared / union - (hull - union) / (hull + 1e-6)


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """Batched indexing: for each image, the entries of values [B, A, ...] at its rows [B, ...]."""
    image = torch.arange(len(rows), device=rows.device).view(-1, *[1] * (rows.dim() - 1))
    return values.flatten(0, 1).index_select(0, (image * values.shape[1] + rows).flatten()).unflatten(0, rows.shape)


def own_logit(logits: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """[B, G, K] the logit of each object's class, from logits [B, A, C] at rows [B, G, K] and labels [B, G]."""
    return pick(logits.flatten(1), rows * logits.shape[-1] + labels[..., None])


def nearby_cells(targets: BatchTargets) -> tuple[Tensor, Tensor]:
    """The 5x5 cells round each object on each level, as rows [B, G, 75], and which of them lie inside it."""
    low, high = targets.boxes[:, :, None].split(2, -1)
    centre, half_size = (low + high) / 2, ((high - low) / 2).clamp(min=MIN_HALF_SIZE)
    around = cell_centres(NEIGHBOURHOOD, NEIGHBOURHOOD, centre.device) - NEIGHBOURHOOD / 2
    rows, inside, start = [], [], 0
    for stride in STRIDES:
        width, height = (side // stride for side in targets.canvas)
        cell = (centre / stride).floor() + around
        x, y = cell.long().unbind(-1)
        exists = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        inside.append((((cell + 0.5) * stride - centre).abs() < half_size).all(-1) & exists)
        rows.append(start + (y * width + x) % (width * height))
        start += width * height
    return torch.cat(rows, 2), torch.cat(inside, 2) & targets.valid[..., None]


@torch.no_grad()
def task_aligned(logits: Tensor, boxes: Tensor, targets: BatchTargets, top: int, power: float) -> Assignment:
    """Task-aligned assignment (TOOD): each object takes the `top` cells that classify and locate it best.

    Args:
        logits: [B, A, C] class logits of every cell.
        boxes: [B, A, 4] the box that each cell predicts.
        top: K, the number of cells an object may take.
        power: the exponent of the IoU in the alignment metric.
    """
    rows, inside = nearby_cells(targets)
    # Localization term [B, G, 75]: the IoU of each candidate's box with the object.
    iou = iou_and_giou(pick(boxes, rows), targets.boxes[:, :, None])[0]
    # Classification term [B, G, 75]: each candidate's probability for the object's class.
    score = own_logit(logits, rows, targets.labels).sigmoid()
    # Alignment metric: score^0.5 * IoU^power, and 0 for a cell outside the object.
    alignment, best = ((score + 1e-6).sqrt() * (iou + 1e-3) ** power * inside).topk(top)
    rows, iou = rows.gather(2, best), iou.gather(2, best)

    # A cell that several objects chose goes to the one with the highest IoU. The object's index breaks ties,
    # since two objects on one cell could add up to a target above 1, for which the loss has no lower bound.
    number = torch.arange(rows.shape[1], device=rows.device)[:, None]
    claim = (((iou * 2**16).long() * rows.shape[1] + number + 1) * (alignment > 0)).flatten(1)
    highest = torch.zeros_like(logits[..., 0], dtype=claim.dtype).scatter_reduce(1, rows.flatten(1), claim, "amax")
    won = (alignment > 0) & (claim == highest.gather(1, rows.flatten(1))).view_as(alignment)
    alignment = alignment * won
    # The score target is the alignment, scaled so that an object's best cell is asked for the object's best IoU.
    quality = alignment / alignment.amax(-1, keepdim=True).clamp(min=1e-30) * (iou * won).amax(-1, keepdim=True)
    return Assignment(rows, won, quality)


@torch.no_grad()
def one_to_one(logits: Tensor, boxes: Tensor, targets: BatchTargets) -> Assignment:
    """Greedy bipartite matching: each round pairs the objects and queries that are each other's best.

    It replaces DETR's Hungarian matcher, which runs on the host. A small object overlaps few queries, so a few rounds
    come close to the optimum.

    Args:
        logits: [B, Q, C] class logits of every query.
        boxes: [B, Q, 4] the box that each query predicts.

    Returns:
        An assignment with K = 1, whose quality is the IoU.
    """
    # Localization term [B, G, Q]: the IoU of each query's box with each object.
    iou = iou_and_giou(boxes[:, None], targets.boxes[:, :, None])[0]
    # Classification term [B, G, Q]: each query's probability for each object's class.
    score = logits.sigmoid().transpose(1, 2).gather(1, targets.labels[..., None].expand_as(iou))
    # Matching quality, the negative of a cost: score^0.5 * IoU^1.5, and 0 for padding and for distant queries.
    fit = (score + 1e-6).sqrt() * iou**1.5 * ((iou > MIN_IOU) & targets.valid[..., None])
    rows, won = torch.zeros_like(targets.labels), torch.zeros_like(targets.valid)
    objects = torch.arange(rows.shape[1], device=rows.device)
    for _ in range(MATCHING_ROUNDS):
        value, query = fit.max(2)
        mutual = (fit.argmax(1).gather(1, query) == objects) & (value > 0)
        rows, won = torch.where(mutual, query, rows), won | mutual
        taken = torch.zeros_like(fit[:, 0]).scatter_add(1, query, mutual.float()) > 0
        fit = fit.masked_fill(mutual[..., None] | taken[:, None], 0)
    return Assignment(rows[..., None], won[..., None], iou.gather(2, rows[..., None]))
