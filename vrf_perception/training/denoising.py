"""Contrastive denoising: extra queries, made from the true boxes, whose targets are known without matching.

The first half (positives) get little noise and must predict their object. The second half (negatives) get more and
must predict background.
"""

import torch
from torch import Tensor, nn

from vrf_perception.networks.decoder import QUERIES, ExtraQueries
from vrf_perception.networks.grid import STRIDES
from vrf_perception.networks.vrf_detr import WIDTH
from vrf_perception.training.assignment import pick
from vrf_perception.training.batch import BatchTargets

EDGE_NOISE = 0.25  # of the box's size: at most this for a near query, up to twice this for a far one
LABEL_NOISE = 0.25  # the chance that a query gets a random class
MIN_SIZE = 2  # pixels, since noise can collapse a box


def denoising_targets(targets: BatchTargets, pairs: int) -> BatchTargets:
    """The object of each pair of queries: a canvas's objects, over and over."""
    rows = torch.arange(pairs, device=targets.valid.device) % targets.valid.sum(1, keepdim=True).clamp(min=1)
    boxes, labels, valid = (pick(part, rows) for part in targets[:3])
    return BatchTargets(boxes, labels, valid, targets.ignored)


class Denoiser(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.labels = nn.Parameter(torch.randn(classes, WIDTH))

    def forward(self, targets: BatchTargets, noise: Tensor) -> ExtraQueries:
        pairs = noise.shape[1] // 2
        boxes, labels, _, _ = denoising_targets(targets, pairs)
        boxes, labels = boxes.repeat(1, 2, 1), labels.repeat(1, 2)
        number = torch.arange(2 * pairs, device=noise.device)

        shift = 2 * noise[..., :4] - 1
        shift = shift + shift.sign() * (number >= pairs)[:, None]
        boxes = boxes + shift * EDGE_NOISE * (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
        any_label = (noise[..., 5] * len(self.labels)).long() % len(self.labels)
        labels = torch.where(noise[..., 4] < LABEL_NOISE, any_label, labels)

        # Attention mask. A denoising group holds each object once. Every query may attend to the selected queries
        # (group 0), but a denoising query can be attended to only from its own group.
        width, height = targets.canvas
        selected = min(QUERIES, sum((width // stride) * (height // stride) for stride in STRIDES))
        group = 1 + number % pairs // targets.valid.sum(1, keepdim=True).clamp(min=1)
        group = torch.cat((group.new_zeros(len(group), selected), group), 1)
        allowed = (group[:, :, None] == group[:, None]) | (group[:, None] == 0)
        centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=MIN_SIZE)
        content = pick(self.labels[None], labels.view(1, -1)).view(*labels.shape, WIDTH)
        return ExtraQueries(content, centre, size, allowed[:, None])
