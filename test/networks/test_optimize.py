import pytest
import torch
from torch import nn

from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.networks.deformable import DeformableConv
from vrf_perception.networks.fusion import RepConv
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.optimize import optimize
from vrf_perception.networks.optimize.portable import GatheredDeformableConv, MatrixPool, UnrolledLFM


@pytest.mark.parametrize("target", ["cpu", "cuda", "onnx"])
@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
@torch.no_grad()
def test_rewrites_keep_the_function(model, target):
    network = find_checkpoint(model, None)[0].network()
    image = torch.rand(2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    before = network.pyramid(image), network(image)["logits"].amax(1)
    optimize(network, target)
    after = network.pyramid(image), network(image)["logits"].amax(1)
    torch.testing.assert_close(after, before, atol=2e-3, rtol=1e-3)
    assert not any(isinstance(module, RepConv) for module in network.modules())


def test_dense_depthwise_layers_train_like_grouped_ones():
    torch.manual_seed(0)
    layer, x = LFM(4, 6), torch.randn(2, 4, 8, 8)
    grouped = torch.autograd.grad(layer(x).square().sum(), list(layer.parameters()))
    dense = torch.autograd.grad(optimize(layer, "training")(x).square().sum(), list(layer.parameters()))
    torch.testing.assert_close(dense, grouped, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_unrolled_softmax_survives_large_activations():
    torch.manual_seed(0)
    layer, x = optimize(LFM(4, 6, 2), "folded"), 1500 * torch.randn(1, 4, 8, 8)
    expected = layer(x)
    torch.testing.assert_close(UnrolledLFM(layer)(x), expected, atol=0.05, rtol=1e-3)


def test_gathered_taps_are_the_sampled_ones_inside_and_outside_the_map():
    torch.manual_seed(0)
    layer, x, field = DeformableConv(8), torch.randn(2, 8, 7, 9), 4 * torch.randn(2, 27, 7, 9)
    torch.testing.assert_close(GatheredDeformableConv(layer)(x, field), layer(x, field), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(2, 3), (12, 20), (16, 16), (17, 61)])
def test_matrix_pool_is_adaptive_average_pooling(size):
    x = torch.randn(2, 3, *size)
    torch.testing.assert_close(MatrixPool()(x), nn.AdaptiveAvgPool2d(16)(x))
