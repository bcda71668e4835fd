"""Which prediction answers for which object. Shapes are fixed, and nothing is read back to the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from vrf_perception.networks.grid import STRIDES, cell_centres
from vrf_perception.training.batch import Targets

NEIGHBOURHOOD = 5
LEAST_REACH = 6  # pixels, so that the tiniest object still contains the centre of a cell
MATCHING_ROUNDS = 4
LEAST_OVERLAP = 0.05


class Assignment(NamedTuple):
    """Arrays [B, G, K]: each object's K predictions, whether it got them, and the score that each should give."""

    row: Tensor
    won: Tensor
    quality: Tensor


def overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalized IoU of boxes that broadcast. Those of `a` may be inside out."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        size = (high - low).clamp(min=0)
        return size[..., 0] * size[..., 1]

    (low_a, high_a), (low_b, high_b) = a.split(2, -1), b.split(2, -1)
    shared = area(low_a.maximum(low_b), high_a.minimum(high_b))
    hull = area(low_a.minimum(low_b), high_a.maximum(high_b))
    union = area(low_a, high_a) + area(low_b, high_b) - shared + 1e-6
    return shared / union, shared / union - (hull - union) / (hull + 1e-6)


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """values [B, A, ...] at rows [B, ...]."""
    image = torch.arange(len(rows), device=rows.device).view(-1, *[1] * (rows.dim() - 1))
    return values.flatten(0, 1).index_select(0, (image * values.shape[1] + rows).flatten()).unflatten(0, rows.shape)


def own_logit(logits: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """[B, G, K] what each of an object's predictions says of that object's class."""
    return pick(logits.flatten(1), rows * logits.shape[-1] + labels[..., None])


def nearby_cells(targets: Targets) -> tuple[Tensor, Tensor]:
    """The 5x5 cells round each object on each level, as rows [B, G, 75], and which of them lie inside it."""
    low, high = targets.boxes[:, :, None].split(2, -1)
    centre, reach = (low + high) / 2, ((high - low) / 2).clamp(min=LEAST_REACH)
    around = cell_centres(NEIGHBOURHOOD, NEIGHBOURHOOD, centre.device) - NEIGHBOURHOOD / 2
    rows, inside, start = [], [], 0
    for stride in STRIDES:
        width, height = (side // stride for side in targets.canvas)
        cell = (centre / stride).floor() + around
        x, y = cell.long().unbind(-1)
        exists = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        inside.append((((cell + 0.5) * stride - centre).abs() < reach).all(-1) & exists)
        rows.append(start + (y * width + x) % (width * height))
        start += width * height
    return torch.cat(rows, 2), torch.cat(inside, 2) & targets.valid[..., None]


@torch.no_grad()
def task_aligned(logits: Tensor, boxes: Tensor, targets: Targets, top: int, power: float) -> Assignment:
    """Each object takes its `top` cells by sqrt(score) * IoU ** power. A contested cell goes to the higher IoU."""
    rows, inside = nearby_cells(targets)
    iou = overlap(pick(boxes, rows), targets.boxes[:, :, None])[0]
    score = own_logit(logits, rows, targets.labels).sigmoid()
    alignment, best = ((score + 1e-6).sqrt() * (iou + 1e-3) ** power * inside).topk(top)
    rows, iou = rows.gather(2, best), iou.gather(2, best)

    # The object's number breaks ties: two winners of one cell would ask for a score above 1, a loss without a floor.
    number = torch.arange(rows.shape[1], device=rows.device)[:, None]
    claim = (((iou * 2**16).long() * rows.shape[1] + number + 1) * (alignment > 0)).flatten(1)
    highest = torch.zeros_like(logits[..., 0], dtype=claim.dtype).scatter_reduce(1, rows.flatten(1), claim, "amax")
    won = (alignment > 0) & (claim == highest.gather(1, rows.flatten(1))).view_as(alignment)
    alignment = alignment * won
    quality = alignment / alignment.amax(-1, keepdim=True).clamp(min=1e-30) * (iou * won).amax(-1, keepdim=True)
    return Assignment(rows, won, quality)


@torch.no_grad()
def one_to_one(logits: Tensor, boxes: Tensor, targets: Targets) -> Assignment:
    """Pairs objects and queries that are each other's best, in rounds.

    The Hungarian method needs the host. Small objects overlap few queries, so these rounds come close to its optimum.
    """
    iou = overlap(boxes[:, None], targets.boxes[:, :, None])[0]  # [B, G, Q]
    score = logits.sigmoid().transpose(1, 2).gather(1, targets.labels[..., None].expand_as(iou))
    fit = (score + 1e-6).sqrt() * iou**1.5 * ((iou > LEAST_OVERLAP) & targets.valid[..., None])
    rows, won = torch.zeros_like(targets.labels), torch.zeros_like(targets.valid)
    objects = torch.arange(rows.shape[1], device=rows.device)
    for _ in range(MATCHING_ROUNDS):
        value, query = fit.max(2)
        mutual = (fit.argmax(1).gather(1, query) == objects) & (value > 0)
        rows, won = torch.where(mutual, query, rows), won | mutual
        taken = torch.zeros_like(fit[:, 0]).scatter_add(1, query, mutual.float()) > 0
        fit = fit.masked_fill(mutual[..., None] | taken[:, None], 0)
    return Assignment(rows[..., None], won[..., None], iou.gather(2, rows[..., None]))
