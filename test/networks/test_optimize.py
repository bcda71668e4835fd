import copy
import runpy
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from vrf_perception.networks.architecture import Architecture
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.networks.grid import sample, tokens
from vrf_perception.networks.lfm import LFM
from vrf_perception.networks.optimize import TARGETS, optimize, sampling, sparse_head
from vrf_perception.networks.optimize.portable import MatrixPool, UnrolledLFM
from vrf_perception.simulation import sample_frame

SCENE = sample_frame()
INFERENCE_TARGETS = [target for target in TARGETS if target != "training"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def town(height, width):
    """A crop of the rendered town, and its mirror image."""
    frame = torch.from_numpy(SCENE[-height:, :width, ::-1].copy()).permute(2, 0, 1) / 255
    return torch.stack((frame, frame.flip(2)))


def assert_same_rows(found, expected):
    """Whatever their order."""
    for image in range(len(expected["boxes"])):
        ours, theirs = (torch.cat((out["boxes"][image] / 10, out["logits"][image]), -1) for out in (found, expected))
        assert ours.shape == theirs.shape
        distances = torch.cdist(ours, theirs, p=float("inf"))
        assert max(distances.amin(0).max(), distances.amin(1).max()) < 5e-3


@pytest.mark.parametrize("target", INFERENCE_TARGETS)
@pytest.mark.parametrize("model", ["vrf_detr", "mfa_yolo_n"])
@torch.no_grad()
def test_rewrites_keep_the_function_for_several_shapes_and_both_memory_formats(model, target):
    network = find_checkpoint(model, None)[0].network()
    images = town(64, 96), town(32, 64)[:1]  # the second's last level is one cell high
    expected = [network(image) for image in images]
    fast = optimize(network, target)
    assert_same_rows(fast(images[0]), expected[0])
    fast.to(memory_format=torch.channels_last)
    for image, before in zip(images, expected, strict=True):
        assert_same_rows(fast(image.to(memory_format=torch.channels_last)), before)


@pytest.mark.parametrize(
    "architecture",
    [
        Architecture("vrf_detr", ("msrf", "gmsc_agconv", "cgf"), offset_limit=8),
        Architecture("vrf_detr", ("gmsc_msrf",)),
        Architecture("mfa_yolo_n", ("lfm", "psap", "ddh")),
        Architecture("mfa_yolo_s"),
    ],
    ids=str,
)
@torch.no_grad()
def test_rewrites_keep_the_function_of_other_architectures(architecture):
    network, image = architecture.build(3).eval(), torch.rand(1, 3, 64, 64)
    assert_same_rows(optimize(copy.deepcopy(network), "cuda")(image), network(image))


@torch.no_grad()
def test_the_sparse_box_branch_moves_no_object_by_half_a_pixel():
    images, network = town(384, 640), find_checkpoint("mfa_yolo_n", None)[0].network()
    dense = network(images)
    sparse = optimize(network, "cpu", fixed_shapes=False)(images)
    assert sparse["boxes"].shape[1] < dense["boxes"].shape[1] / 2
    for image in range(2):
        scored = dense["logits"][image].amax(1).sigmoid() > 0.05
        distance, row = torch.cdist(dense["logits"][image, scored], sparse["logits"][image], p=1).min(1)
        assert scored.sum() > 20 and distance.max() < 1e-2
        assert (sparse["boxes"][image, row] - dense["boxes"][image, scored]).abs().max() < 0.5


@given(st.integers(1, 128), st.integers(1, 128))
def test_the_lattice_leaves_room_for_the_best_cells_and_samples_every_level(height, width):
    shapes = (4 * height, 4 * width), (2 * height, 2 * width), (height, width)
    grid = sparse_head.build_grid(shapes, 1, torch.device("cpu"))
    lattice = grid.bonus > 0
    assert grid.cells[lattice, -3:].sum(0).min() >= min(40, height * width)
    assert grid.decoded[-1] == min(len(lattice), lattice.sum() + sparse_head.MAX_CANDIDATES)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (1, 5), (7, 9)])
def test_table_samples_are_grid_samples_inside_and_outside_the_map(size, traced, monkeypatch):
    monkeypatch.setattr(sampling, "being_traced", lambda: traced)
    (height, width), features = size, torch.randn(2, 8, *size)
    xy, weights = (torch.rand(2, 50, 3, 2) * 2 - 0.5) * torch.tensor([width, height]), torch.rand(2, 50, 3)
    origin = torch.tensor([0, height * width], dtype=torch.int32)[:, None, None]

    def read():
        points = sampling.Points(*(xy - 0.5).unbind(-1), weights, *torch.tensor([width - 1.0, height - 1.0]), origin)
        return sampling.weighted_samples(tokens(features).flatten(0, 1), 1, points, torch.arange(2.0))

    torch.testing.assert_close(read(), (sample(features, xy) * weights[..., None]).sum(2), atol=1e-4, rtol=0)
    xy[0, 0] = torch.nan  # must show in the output, and never become a wild index
    assert read().isnan().any(-1).nonzero().tolist() == [[0, 0]]


def test_the_uncompiled_graph_stays_within_its_budget_of_kernels():
    count = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/kernels.py"))["count"]
    for model, budget in (("vrf_detr", 810), ("mfa_yolo_n", 440)):
        assert 100 < count(model, (1080, 1920), 960).kernels.total() <= budget


def test_dense_depthwise_layers_train_like_grouped_ones():
    layer, x = LFM(4, 6), torch.randn(2, 4, 8, 8)
    grouped = torch.autograd.grad(layer(x).square().sum(), list(layer.parameters()))
    dense = torch.autograd.grad(optimize(layer, "training")(x).square().sum(), list(layer.parameters()))
    torch.testing.assert_close(dense, grouped, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_rewritten_softmax_survives_large_activations():
    layer, x = optimize(LFM(4, 6, 2), "folded"), nn.functional.silu(1500 * torch.randn(1, 4, 8, 8))
    expected = layer(x)
    torch.testing.assert_close(UnrolledLFM(layer)(x), expected, atol=0.05, rtol=1e-3)


@pytest.mark.parametrize("size", [(2, 3), (12, 20), (16, 16), (17, 61)])
def test_matrix_pool_is_adaptive_average_pooling(size):
    x = torch.randn(2, 3, *size)
    torch.testing.assert_close(MatrixPool()(x), nn.AdaptiveAvgPool2d(16)(x))
