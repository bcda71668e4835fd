"""Forms of the networks' layers for an uncompiled CUDA graph, whose time depends on its number of kernels.

They expect folded layers and channels-last maps. A convolution's bias joins the next pointwise kernel, since cuDNN
would add it in a kernel of its own.
"""

import functools
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrf_perception.networks.blocks import FEATURE_LIMIT, Conv
from vrf_perception.networks.ddh import DDH, GROUP_NORM_EPS
from vrf_perception.networks.fusion import Fusion
from vrf_perception.networks.gmsc import GELU_SLOPE, GMSC, AGConv
from vrf_perception.networks.grid import feature_map, tokens
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.msrf import MSRF
from vrf_perception.networks.optimize.folding import Rewritten
from vrf_perception.networks.optimize.pointwise import fused


def take_bias(conv: Any) -> nn.Parameter:
    """Removes a convolution's bias, and returns it as [C, 1, 1]."""
    bias, conv.bias = conv.bias, None
    return nn.Parameter(bias[:, None, None])


class Pointwise(nn.Linear):
    """A 1x1 convolution as a matrix product, which adds its bias in the same kernel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__(conv.in_channels, conv.out_channels, device="meta")
        assert conv.bias is not None
        self.weight, self.bias = nn.Parameter(conv.weight.flatten(1)), nn.Parameter(conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        return super().forward(tokens(x).flatten(0, 1)).view(batch, height, width, -1).permute(0, 3, 1, 2)


def as_matrix_product(conv: nn.Conv2d) -> nn.Module:
    return Pointwise(conv) if conv.kernel_size == conv.stride == (1, 1) and conv.bias is not None else conv


@fused
def bias_silu(x: Tensor, bias: Tensor) -> Tensor:
    return F.silu(x + bias)


class FusedConv(nn.Module):
    def __init__(self, block: Conv) -> None:
        super().__init__()
        self.conv, self.bias = block.conv, take_bias(block.conv)

    def forward(self, x: Tensor) -> Tensor:
        return bias_silu(self.conv(x), self.bias)


def with_fused_bias(block: Conv) -> nn.Module:
    return FusedConv(block) if block.act and block.conv.kernel_size != (1, 1) else block


# MFA-YOLO


def _exponentials(mean: Tensor, low: Tensor, high: Tensor, *rates: Tensor) -> Tensor:
    """The sum of the softmax's terms for these rates, each divided by the largest of all nine."""
    peak = torch.maximum(mean * low, mean * high)
    return functools.reduce(operator.add, (torch.exp(mean * rate - peak) for rate in rates))


@fused
def seven_terms(
    mean: Tensor, low: Tensor, high: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, e: Tensor
) -> Tensor:
    return _exponentials(mean, low, high, low, high, a, b, c, d, e)


@fused
def two_more_terms(mean: Tensor, low: Tensor, high: Tensor, a: Tensor, b: Tensor, total: Tensor) -> Tensor:
    return total + _exponentials(mean, low, high, a, b)


@fused
def weighted_relu(
    x: Tensor, bias: Tensor, mean: Tensor, low: Tensor, high: Tensor, rate: Tensor, total: Tensor
) -> Tensor:
    return torch.relu(x + bias) * (_exponentials(mean, low, high, rate) / total)


class FusedLFM(Rewritten, LFM):
    """Never stores the softmax's nine-fold map. Its denominator takes two kernels, as each has at most eight inputs."""

    def __init__(self, lfm: LFM) -> None:
        super().__init__(lfm)
        self.bias = nn.Parameter(take_bias(self.features.conv).view(-1, 9))
        self.sorted_rates = nn.Parameter(self.position_weight.sort().values.T[..., None].contiguous())  # [9, C, 1]

    def forward(self, x: Tensor) -> Tensor:
        features = self.features(x)
        mean = tokens(F.avg_pool2d(x, 3, self.stride, 1))[..., None]  # [B, HW, C, 1]
        low, *middle, high = self.sorted_rates.unbind()
        total = two_more_terms(mean, low, high, *middle[5:], seven_terms(mean, low, high, *middle[:5]))
        nine_fold = tokens(features).unflatten(2, (-1, 9))
        weighted = weighted_relu(nine_fold, self.bias, mean, low, high, self.position_weight, total)
        return self.project(feature_map(weighted.flatten(2), features.shape[2], features.shape[3]))


@fused
def standardised_silu(x: Tensor, mean: Tensor, deviation: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu((x - mean) / torch.sqrt(deviation * deviation + GROUP_NORM_EPS) * weight + bias)


class FusedGroupNorm(nn.Module):
    """One or more `GroupNormAct` side by side. Torch's own kernels would transpose the map there and back."""

    def __init__(self, *norms: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.cat([norm.weight.view(norm.num_groups, -1) for norm in norms]))
        self.bias = nn.Parameter(torch.cat([norm.bias.view(norm.num_groups, -1) for norm in norms]))

    def forward(self, x: Tensor) -> Tensor:
        groups = tokens(x).unflatten(2, self.weight.shape)
        deviation, mean = torch.std_mean(groups, (1, 3), correction=0, keepdim=True)  # a variance may overflow fp16
        normalised = standardised_silu(groups, mean, deviation, self.weight, self.bias)
        return feature_map(normalised.flatten(2), x.shape[2], x.shape[3])


@fused
def gated(x: Tensor, logit: Tensor, bias: Tensor) -> Tensor:
    return x * torch.sigmoid(logit + bias)


class FusedDDH(Rewritten, DDH):
    """Computes both tasks together. Their gates scale the mixing weights, which are far fewer than the features."""

    def __init__(self, head: DDH) -> None:
        super().__init__(head)
        tasks = self.class_task, self.box_task
        self.reduce_weight = nn.Parameter(torch.cat([task.reduce.weight for task in tasks]))
        self.reduce_bias = nn.Parameter(torch.cat([task.reduce.bias for task in tasks]))
        self.expand_weight = nn.Parameter(torch.block_diag(*(task.expand.weight for task in tasks)))
        self.expand_bias = nn.Parameter(torch.stack([task.expand.bias.view(1, 2, 1) for task in tasks]))
        self.mix = nn.Parameter(torch.cat([task.mix.weight.flatten(1) for task in tasks]))
        self.task_norm, self.align_bias = FusedGroupNorm(*(task.norm for task in tasks)), take_bias(self.align_map)
        del self.class_task, self.box_task

    def branches(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.shared_features(x)
        batch, channels, height, width = x.shape
        hidden = F.relu(F.linear(x.mean((2, 3)), self.reduce_weight, self.reduce_bias))
        gates = F.linear(hidden, self.expand_weight).view(batch, 2, 1, 2, 1)  # for each task and each shared layer
        mix = gated(self.mix.view(2, channels // 2, 2, -1), gates, self.expand_bias).reshape(batch, channels, channels)
        classes, boxes = self.task_norm(feature_map(tokens(x) @ mix.mT, height, width)).chunk(2, 1)
        aligned = gated(classes, self.align_map(F.relu(self.align_reduce(x))), self.align_bias)
        return self.class_out(aligned), boxes, self.offsets(x)


# VRF-DETR


@fused
def blend(a: Tensor, b: Tensor, c: Tensor, logit_a: Tensor, logit_b: Tensor, logit_c: Tensor) -> Tensor:
    return a * torch.sigmoid(logit_a) + b * torch.sigmoid(logit_b) + c * torch.sigmoid(logit_c)


@fused
def silu_times(x: Tensor, factor: Tensor) -> Tensor:
    return F.silu(x) * factor


@fused
def add_gated(base: Tensor, x: Tensor, logit: Tensor) -> Tensor:
    return base + x * torch.sigmoid(logit)


class FusedMSRF(Rewritten, MSRF):
    """Its three branches share their kernels, all but the dilated convolutions."""

    def __init__(self, msrf: MSRF) -> None:
        super().__init__(msrf)
        dilated, point = ([branch.get_submodule(f"{i}.conv") for branch in self.branches] for i in range(2))
        self.dilated_bias, self.point_bias = (
            nn.Parameter(torch.stack([take_bias(conv).view(1, -1) for conv in convs])) for convs in (dilated, point)
        )
        self.point_weight = nn.Parameter(torch.stack([conv.get_parameter("weight").flatten(1).T for conv in point]))
        self.branches, self.mix.act = nn.ModuleList(dilated), False

    def fuse_scales(self, narrow: Tensor) -> Tensor:
        batch, _, height, width = narrow.shape
        x = torch.stack([tokens(conv(narrow)).flatten(0, 1) for conv in self.branches])  # [3, BHW, C / 4]
        x = F.silu(torch.baddbmm(self.point_bias, bias_silu(x, self.dilated_bias), self.point_weight))  # [3, BHW, C]
        pooled = torch.stack((x.mean((0, 2)), x.amax((0, 2))), -1).reshape(batch, -1, 2)
        logits = tokens(self.select(feature_map(pooled, height, width))).flatten(0, 1)  # [BHW, 3]
        return feature_map(blend(*x.unbind(), *logits.split(1, 1)).reshape(batch, height * width, -1), height, width)

    def forward(self, x: Tensor) -> Tensor:
        context = silu_times(self.mix(self.fuse_scales(self.reduce(x))), x)
        return add_gated(self.attend_to(context, x), x, self.gate.logits(x.mean((2, 3))))


@fused
def gated_gelu(x: Tensor, bias: Tensor, value: Tensor, logit: Tensor) -> Tensor:
    x = x + bias
    return x * torch.sigmoid(GELU_SLOPE * x) * (value * torch.sigmoid(logit))


class FusedAGConv(Rewritten, AGConv):
    def __init__(self, agconv: AGConv) -> None:
        super().__init__(agconv)
        self.bias = take_bias(self.depthwise)

    def forward(self, x: Tensor) -> Tensor:
        x, v = self.expand(x).chunk(2, 1)
        return self.project(gated_gelu(self.depthwise(x), self.bias, v, self.gate.logits(v.mean((2, 3)))))


@fused
def add_scaled_clamped(x: Tensor, y: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.clamp(x + (y * scale + shift), -FEATURE_LIMIT, FEATURE_LIMIT)


@fused
def add_clamped(x: Tensor, y: Tensor) -> Tensor:
    return torch.clamp(x + y, -FEATURE_LIMIT, FEATURE_LIMIT)


class FusedGMSC(Rewritten, GMSC):
    def __init__(self, gmsc: GMSC) -> None:
        super().__init__(gmsc)
        norm: Any = self.norm
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.scale = nn.Parameter(scale[:, None, None])
        self.shift = nn.Parameter((norm.bias - norm.running_mean * scale)[:, None, None])
        del self.norm

    def forward(self, x: Tensor) -> Tensor:
        x = add_scaled_clamped(x, self.msrf(x), self.scale, self.shift)
        return add_clamped(x, self.agconv(x))


@fused
def add_gated_square(base: Tensor, x: Tensor, logit: Tensor) -> Tensor:
    return base + x * (x * torch.sigmoid(logit))


class FusedFusion(Rewritten, Fusion):
    def exchange(self, a: Tensor, b: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        logit_a, logit_b = logits.chunk(2, 1)
        return add_gated_square(a, b, logit_b), add_gated_square(b, a, logit_a)
