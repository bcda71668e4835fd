"""Bilinear sampling of all pyramid levels at once, by copying whole rows from one table of cells.

`grid_sample` takes one level at a time, in fp32 and channel by channel, and ONNX Runtime's older CUDA providers run it
on the CPU.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shapes = tuple[tuple[int, int], ...]  # the height and width of each level
Value = TypeVar("Value")


def being_traced() -> bool:
    """Whether the ONNX exporter or a compiler is recording, which want plain operators and fuse them by themselves."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def shapes_of(levels: Sequence[Tensor]) -> Shapes:
    return tuple((int(x.shape[2]), int(x.shape[3])) for x in levels)


class Constants(Generic[Value]):
    """Tensors that depend only on the input's shape, built once. None is ever freed: CUDA graphs hold their address."""

    def __init__(self, build: Callable[..., Value]) -> None:
        self.build = build
        self.kept: dict[Hashable, Value] = {}

    def __call__(self, *key: Hashable) -> Value:
        if torch.jit.is_tracing():  # the tracer does not see other threads, so the export holds plain constants
            with ThreadPoolExecutor(1) as untraced:
                return untraced.submit(self.build, *key).result()
        if being_traced():
            return self.build(*key)
        if key not in self.kept:
            self.kept[key] = self.build(*key)
        return self.kept[key]


def per_level(rows: Sequence[Sequence[int]], counts: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """[sum(counts), columns]: each level's row, repeated. It is filled on the device: a CUDA graph cannot upload it."""
    blocks = (
        torch.stack([torch.full((count,), int(value), dtype=dtype, device=device) for value in row], 1)
        for row, count in zip(rows, counts, strict=True)
    )
    return torch.cat(list(blocks))


def x_then_y(layer: nn.Linear | nn.Conv2d, outputs: int) -> None:
    """Reorders a layer's first outputs from (x, y) pairs to every x and then every y, which split without a copy."""
    assert layer.bias is not None
    order = torch.arange(outputs).view(-1, 2).T.flatten()
    for parameter in (layer.weight, layer.bias):
        parameter[:outputs] = parameter[order]


class Points(NamedTuple):
    """Where to read. All broadcast to [..., P], and all but `origin` are fp32. Cell i's centre is at i."""

    x: Tensor
    y: Tensor
    weight: Tensor
    last_x: Tensor  # the last column of the point's level
    last_y: Tensor
    origin: Tensor  # int32: the table's row for cell (0, 0), which picks the image, the level and the attention head


def _clamped(index: Tensor, last: Tensor) -> Tensor:
    return torch.minimum(torch.relu(index), last)


def _axis_share(x: Tensor, last: Tensor, step: Tensor) -> Tensor:
    """The bilinear weight of the cell before x (step 0) or after it (step 1); zero if that is outside the map."""
    index = torch.floor(x) + step
    return torch.relu(1 - torch.abs(x - index) - torch.abs(index - _clamped(index, last)))


def weighted_samples(table: Tensor, rows_per_cell: int, points: Points, steps: Tensor) -> Tensor:
    """[..., C]: the weighted sum of P bilinear samples of `table` [rows, C]. `steps` is the tensor (0.0, 1.0)."""
    if being_traced():
        return _corner_by_corner(table, rows_per_cell, points, steps)
    # Both axes and both steps go through each operator together, since each operator is a kernel on a GPU.
    xy = torch.stack((points.x, points.y))[..., None]  # [2, ..., P, 1]
    last = torch.stack([limit.expand_as(points.x) for limit in (points.last_x, points.last_y)])[..., None]
    index = xy.floor() + steps  # [2, ..., P, 2]: the cells before and after
    clamped = _clamped(index, last)
    share_x, share_y = (1 - (xy - index).abs()) * (index == clamped)
    column, line = clamped
    cells = torch.addcmul(column[..., None, :], line[..., None], points.last_x[..., None, None] + 1).int()
    shares = (share_x[..., None, :] * (share_y * points.weight[..., None])[..., None]).to(table.dtype)  # [..., P, 2, 2]
    rows = _inside(table, torch.add(points.origin[..., None, None], cells, alpha=rows_per_cell))
    bag = 4 * cells.shape[-3]
    sums = F.embedding_bag(rows.reshape(-1, bag), table, mode="sum", per_sample_weights=shares.reshape(-1, bag))
    return sums.view(*cells.shape[:-3], -1)


def _corner_by_corner(table: Tensor, rows_per_cell: int, points: Points, steps: Tensor) -> Tensor:
    """`weighted_samples` in standard operators. Rows are counted in integers, which a runtime's fp16 mode leaves be."""
    x, y, weight, last_x, last_y, origin = points
    pitch, axes = (last_x + 1).int() * rows_per_cell, (steps[0], steps[1])
    columns = [(_clamped(x.floor() + i, last_x).int() * rows_per_cell, _axis_share(x, last_x, i)) for i in axes]
    lines = [(_clamped(y.floor() + i, last_y).int() * pitch + origin, _axis_share(y, last_y, i) * weight) for i in axes]
    corners = (
        F.embedding(_inside(table, line + column), table) * (share_y * share_x).to(table.dtype)[..., None]
        for line, share_y in lines
        for column, share_x in columns
    )
    samples = functools.reduce(torch.add, corners)
    batch, _, *inner, count, channels = (int(n) for n in samples.shape)  # the second length may differ by frame
    if count > 1:  # summed by a product, since OpenVINO's ReduceSum is nine times slower on two threads than on one
        samples = torch.ones(1, count, dtype=table.dtype, device=table.device) @ samples.reshape(-1, count, channels)
    return samples.reshape(batch, -1, *inner, channels)


def _inside(table: Tensor, rows: Tensor) -> Tensor:
    """A NaN becomes a wild index, on which torch would disable the GPU for the process. ONNX runtimes check for it."""
    return rows if torch.jit.is_tracing() else rows.clamp(0, table.shape[0] - 1)
