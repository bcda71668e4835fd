"""MFA-YOLO with the box branch of its head computed only for the cells that score best.

The branch ends in a group norm over each whole level. Its statistics are estimated from the best cells, which hold the
extreme values, and from a regular lattice of cells, each of which stands for the cells up to the next.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.ddh import BINS, DDH, GROUP_NORM_EPS
from vrf_perception.networks.grid import anchors, cell_centres, tokens
from vrf_perception.networks.mfa_yolo import MFAYOLO
from vrf_perception.networks.optimize.folding import Rewritten
from vrf_perception.networks.optimize.sampling import (
    Constants,
    Points,
    Shapes,
    per_level,
    shapes_of,
    weighted_samples,
    x_then_y,
)
from vrf_perception.settings import MAX_CANDIDATES

LEAST_SCORE = 0.01  # a cell that reaches it gets a box, if it is among those that can enter NMS
BEST_CELLS = 640, 1600, MAX_CANDIDATES  # the fewest that suffice are decoded; 640 do for most of VisDrone at 640 px
TOP_K_LIMIT = 3840  # rows: the most that TensorRT's TopK gives
LATTICE_SHARE = 1 / 20  # of a level's cells; the estimate then moves the median box by under 0.1 px
LATTICE_RANGE = 120, 400  # cells on a level, roughly
ALWAYS = 1e4  # a bonus that ranks a cell above any logit


class HeadGrid(NamedTuple):
    cells: Tensor  # [A, 9]: centre x, y and stride in pixels; last column and row; lattice spacing; level, one-hot
    first_cells: Tensor  # [A], int32: the first cell of each cell's level
    images: Tensor  # [B, 1], int32: each image's first row in a table of cells
    bonus: Tensor  # [A]: `ALWAYS` on the lattice, and otherwise 0
    decoded: tuple[int, ...]  # how many cells may get a box, with the lattice; ascending
    taps: Tensor  # [2, 9]: a 3x3 kernel's x and y, less half a cell
    distances: Tensor  # [BINS], in strides
    sides: Tensor  # [2, 1]: -1 for left and top, 1 for right and bottom
    steps: Tensor  # 0.0 and 1.0


def lattice_spacing(height: int, width: int) -> int:
    """In cells, row by row. It shares no factor with the width, so that the lattice falls on every column."""
    cells = min(max(LATTICE_SHARE * height * width, LATTICE_RANGE[0]), LATTICE_RANGE[1])
    least = max(1, int(height * width / cells))
    return next(spacing for spacing in itertools.count(least) if math.gcd(spacing, width) == 1)


def build_grid(shapes: Shapes, batch: int, device: torch.device) -> HeadGrid:
    counts, spacings = [height * width for height, width in shapes], [lattice_spacing(*shape) for shape in shapes]
    lattices = list(zip(counts, spacings, strict=True))
    on_lattices = sum(math.ceil(count / spacing) for count, spacing in lattices)
    *fewer, most = (min(best + on_lattices, sum(counts)) for best in BEST_CELLS)
    levels = range(len(shapes))
    facts = [(shapes[i][1] - 1, shapes[i][0] - 1, spacings[i], *(i == j for j in levels)) for i in levels]
    steps = torch.arange(2.0, device=device)
    return HeadGrid(
        torch.cat((*anchors(shapes, device), per_level(facts, counts, torch.float32, device)), 1),
        per_level([(sum(counts[:i]),) for i in levels], counts, torch.int32, device)[:, 0],
        torch.arange(batch, dtype=torch.int32, device=device)[:, None] * sum(counts),
        torch.cat([(torch.arange(count, device=device) % spacing == 0) * ALWAYS for count, spacing in lattices]),
        (*(count for count in fewer if count < most / 2), most),  # a smaller saving is not worth a choice
        (cell_centres(3, 3, device) - 2).T.contiguous(),
        torch.arange(-1.0, BINS - 1, device=device),
        2 * steps[:, None] - 1,
        steps,
    )


def top_k(ranks: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest values of [B, A] and their columns, in no order. An export takes them in parts that TensorRT can."""
    if count <= TOP_K_LIMIT or not torch.jit.is_tracing():
        return ranks.topk(count, sorted=False)
    values, columns = top_k(ranks, TOP_K_LIMIT)
    next_values, next_columns = top_k(ranks.scatter(1, columns, values - 3 * ALWAYS), count - TOP_K_LIMIT)
    return torch.cat((values, next_values), 1), torch.cat((columns, next_columns), 1)


def tap_position(centre: Tensor, stride: Tensor, tap: Tensor, offset: Tensor) -> Tensor:
    return centre / stride + tap + offset


def normalised_silu(x: Tensor, mean: Tensor, mean_square: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu((x - mean) / torch.sqrt(torch.relu(mean_square - mean * mean) + GROUP_NORM_EPS) * weight + bias)


def box_edge(centre: Tensor, distance: Tensor, stride: Tensor, side: Tensor) -> Tensor:
    return centre + distance * stride * side


class SparseMFAYOLO(Rewritten, MFAYOLO):
    """Returns `logits` and `boxes` only for the decoded cells, in no order.

    Attributes:
        fixed_shapes: decode every cell that could enter NMS. Otherwise, only enough for `LEAST_SCORE`.
    """

    head: DDH
    fixed_shapes = True

    def __init__(self, network: MFAYOLO) -> None:
        super().__init__(network)
        self.grid = Constants(build_grid)
        norm = self.head.deform_norm
        self.groups, self.norm_weight, self.norm_bias = norm.num_groups, norm.weight, norm.bias
        del self.head.deform_norm
        x_then_y(self.head.offsets, 18)

    def predict(self, levels: Sequence[Tensor]) -> dict[str, Tensor]:
        head, batch = self.head, int(levels[0].shape[0])
        grid = self.grid(shapes_of(levels), batch, levels[0].device)
        logits, features, field = (
            torch.cat([tokens(x) for x in maps], 1) for maps in zip(*map(head.branches, levels), strict=True)
        )
        chosen, cut_off = self.choose(logits.amax(-1).float() + grid.bonus, grid)
        picked = F.embedding(chosen + grid.images, torch.cat((field, logits), -1).flatten(0, 1))
        offsets, masks, logits = (x.float() for x in picked.split((18, 9, int(logits.shape[2])), -1))
        centre, stride, last_x, last_y, spacing, level = F.embedding(chosen, grid.cells).split((2, 1, 1, 1, 1, 3), -1)
        stride = stride[..., None]

        xy = tap_position(centre[..., None], stride, grid.taps, offsets.reshape(batch, -1, 2, 9))
        x, y = xy[..., None].unbind(2)  # [B, K, 9, 1]
        origin = (grid.first_cells[chosen] + grid.images)[..., None, None]
        points = Points(x, y, masks[..., None].sigmoid(), last_x[..., None], last_y[..., None], origin)
        taps = weighted_samples(features.flatten(0, 1), 1, points, grid.steps)  # [B, K, 9, C]
        x = F.linear(taps.flatten(2), head.deform.weight)  # eq. 10

        stands_for = level
        if cut_off is not None:
            only_for_lattice = logits.amax(-1, keepdim=True) < cut_off[:, None, None]
            stands_for = level * torch.where(only_for_lattice, spacing, 1.0)
        x = self.group_norm(x.float(), level, stands_for).to(x.dtype)
        bins = F.linear(x, head.box_out.weight.flatten(1), head.box_out.bias).float()
        bins = bins * (level @ head.level_scale.float()[:, None])  # eq. 11
        distances = (bins.reshape(batch, -1, 2, 2, BINS).softmax(-1) * grid.distances).sum(-1)
        return {"logits": logits, "boxes": box_edge(centre[:, :, None], distances, stride, grid.sides).flatten(2)}

    def choose(self, ranks: Tensor, grid: HeadGrid) -> tuple[Tensor, Tensor | None]:
        """The cells [B, K] to decode, and the logit [B] below which a cell is left out, if any can be."""
        cells = int(ranks.shape[1])
        if self.fixed_shapes or len(grid.decoded) == 1:
            values, chosen = top_k(ranks, grid.decoded[-1])
            return chosen, values.amin(1) if grid.decoded[-1] < cells else None
        counts = torch.tensor(grid.decoded)  # the choice is made in tensors, so that an export keeps it
        wanted = (ranks >= math.log(LEAST_SCORE)).float().sum(1).amax(0)  # the lattice included
        count = counts.index_select(0, (wanted > counts[:-1].float()).float().sum().long()[None]).reshape(())
        values, chosen = ranks.topk(count, sorted=False)  # type: ignore[arg-type]
        return chosen, values.amin(1) - ALWAYS * (count >= cells).float()  # if all are decoded, no logit is below it

    def group_norm(self, x: Tensor, level: Tensor, stands_for: Tensor) -> Tensor:
        """Of x [B, K, C]. `stands_for` [B, K, levels] is how many cells of each level a row represents."""
        batch, channels = int(x.shape[0]), int(x.shape[2])
        shares = (stands_for / stands_for.sum(1, keepdim=True)).transpose(1, 2)
        groups = batch, int(level.shape[2]), self.groups, channels // self.groups

        def average(values: Tensor) -> Tensor:
            return level @ (shares @ values).reshape(groups).mean(-1, keepdim=True).expand(groups).flatten(2)

        return normalised_silu(x, average(x), average(x * x), self.norm_weight.float(), self.norm_bias.float())


def with_sparse_head(network: MFAYOLO) -> nn.Module:
    return SparseMFAYOLO(network) if isinstance(network.head, DDH) else network
