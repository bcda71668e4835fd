"""The detection losses, by name. Each is a mean over the batch's objects."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vrf_perception.networks.ddh import BINS
from vrf_perception.networks.grid import STRIDES, anchors
from vrf_perception.training.assignment import Assignment, iou_and_giou, one_to_one, own_logit, pick, task_aligned
from vrf_perception.training.batch import BatchTargets
from vrf_perception.training.denoising import denoising_targets
from vrf_perception.training.recipe import Recipe

FOCAL_GAMMA = 1.5  # exponent of the matchability-aware loss (DEIM)
MIN_OBJECTS = 10  # lower bound of a loss's divisor, so that a nearly empty batch does not make a huge step

Terms = dict[str, Tensor]


def yolo_losses(outputs: Terms, targets: BatchTargets, recipe: Recipe) -> Terms:
    return _one_to_many(outputs["logits"], outputs["boxes"], outputs["bins"], targets, recipe)


def detr_losses(outputs: Terms, targets: BatchTargets, recipe: Recipe) -> Terms:
    """Dense supervision of every cell, one proposal an object, and each layer's matched and denoising queries."""
    dense = _one_to_many(outputs["dense_logits"], outputs["proposal_boxes"], None, targets, recipe)
    terms = {f"dense_{name}": term for name, term in dense.items()}
    count = targets.valid.sum().clamp(min=MIN_OBJECTS)
    proposals = task_aligned(outputs["proposal_logits"], outputs["proposal_boxes"], targets, top=1, power=2)
    labelled = _labelled_at(_cells(targets)[0].expand(len(targets.valid), -1, -1), targets)
    terms["proposal"] = _matchability(outputs["proposal_logits"], proposals, targets.labels, labelled) / count

    layers, noised = len(outputs["layer_logits"]), 2 * recipe.denoising_pairs
    logits, boxes = outputs["layer_logits"].flatten(0, 1), outputs["layer_boxes"].flatten(0, 1)
    targets = BatchTargets(*(torch.cat([part] * layers) for part in targets))
    labelled = _labelled_at((boxes[..., :2] + boxes[..., 2:]).detach() / 2, targets)
    own = logits.shape[1] - noised
    matches = one_to_one(logits[:, :own], boxes[:, :own], targets)
    terms["class"] = _matchability(logits[:, :own], matches, targets.labels, labelled[:, :own]) / count
    terms["box"] = _box_error(boxes, matches, targets) / count
    if noised:
        targets = denoising_targets(targets, recipe.denoising_pairs)
        logits, boxes = logits[:, own:], boxes[:, own:]
        rows = torch.arange(noised // 2, device=logits.device).expand_as(targets.labels)[..., None]
        iou = iou_and_giou(boxes[:, : noised // 2].detach(), targets.boxes)[0]
        known = Assignment(rows, targets.valid[..., None], iou[..., None])
        labelled = labelled[:, own:] & targets.valid.repeat(1, 2)
        count = (targets.valid.sum() / layers).clamp(min=MIN_OBJECTS)
        terms["denoising_class"] = _matchability(logits, known, targets.labels, labelled) / count
        terms["denoising_box"] = _box_error(boxes, known, targets) / count
    return terms


def _one_to_many(logits: Tensor, boxes: Tensor, bins: Tensor | None, targets: BatchTargets, recipe: Recipe) -> Terms:
    """Task-aligned cross-entropy and GIoU, and distribution focal loss where there are bins."""
    assigned = task_aligned(logits, boxes, targets, top=10, power=6)
    rows, _, quality = assigned
    centres, strides = _cells(targets)
    wanted = targets.boxes[:, :, None]
    total = quality.sum().clamp(min=MIN_OBJECTS)
    counted = _counted(_labelled_at(centres.expand(len(logits), -1, -1), targets), assigned)
    entropy = (F.softplus(logits) * counted).sum() - (quality * own_logit(logits, rows, targets.labels)).sum()
    giou_loss = ((1 - iou_and_giou(pick(boxes, rows), wanted)[1]) * quality).sum()
    terms = {"class": recipe.class_gain * entropy / total, "box": recipe.box_gain * giou_loss / total}
    if bins is not None:
        reach = torch.cat((centres[rows] - wanted[..., :2], wanted[..., 2:] - centres[rows]), -1) / strides[rows]
        place = (reach + 1).clamp(0, BINS - 1)[..., None]  # bin i stands for i - 1 strides
        shares = (1 - (place - torch.arange(BINS, device=bins.device)).abs()).clamp(min=0)
        cross_entropy = -(pick(bins, rows).log_softmax(-1) * shares).sum(-1).mean(-1)
        terms["distribution"] = recipe.distribution_gain * (cross_entropy * quality).sum() / total
    return terms


def _matchability(logits: Tensor, assigned: Assignment, labels: Tensor, labelled: Tensor) -> Tensor:
    """Summed class loss: a matched score is drawn to IoU ** FOCAL_GAMMA, and the others to 0 with a focal weight."""

    def background(x: Tensor) -> Tensor:
        return x.detach().sigmoid() ** FOCAL_GAMMA * F.softplus(x)

    own = own_logit(logits, assigned.row, labels)
    matched = F.softplus(own) - assigned.quality**FOCAL_GAMMA * own - background(own)
    return (background(logits) * _counted(labelled, assigned)).sum() + (matched * assigned.won).sum()


def _box_error(boxes: Tensor, assigned: Assignment, targets: BatchTargets) -> Tensor:
    """Summed GIoU loss, plus the edges' distances in units of the object's size."""
    boxes, wanted = pick(boxes, assigned.row[..., 0]), targets.boxes
    size = (wanted[..., 2:] - wanted[..., :2]).repeat(1, 1, 2) + STRIDES[0]
    error = 1 - iou_and_giou(boxes, wanted)[1] + ((boxes - wanted).abs() / size).sum(-1) / 4
    return (error * assigned.won[..., 0]).sum()


def _cells(targets: BatchTargets) -> tuple[Tensor, Tensor]:
    width, height = targets.canvas
    return anchors([(height // stride, width // stride) for stride in STRIDES], targets.boxes.device)


def _labelled_at(xy: Tensor, targets: BatchTargets) -> Tensor:
    """[B, N] whether each point lies outside the ignored areas."""
    _, height, width = targets.ignored.shape
    x, y = (xy / STRIDES[0]).long().unbind(-1)
    return ~targets.ignored.flatten(1).gather(1, y.clamp(0, height - 1) * width + x.clamp(0, width - 1))


def _counted(labelled: Tensor, assigned: Assignment) -> Tensor:
    """[B, N, 1] the predictions that add to the class loss: those outside ignored areas, and the assigned ones."""
    return labelled.float().scatter_reduce(1, assigned.row.flatten(1), assigned.won.flatten(1).float(), "amax")[
        ..., None
    ]
