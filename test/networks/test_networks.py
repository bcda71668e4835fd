import importlib.util

import pytest
import torch
from safetensors.torch import load_file

from vrf_perception import settings
from vrf_perception.errors import ConfigError
from vrf_perception.networks.architecture import Architecture
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.networks.decoder import ExtraQueries
from vrf_perception.networks.deformable import DeformableConv
from vrf_perception.networks.deformable_attention import DeformableAttention
from vrf_perception.networks.grid import gather_sample, sample

PAPER_MILLIONS = {"vrf_detr": 13.8, "mfa_yolo_n": 2.5, "mfa_yolo_s": 9.6, "mfa_yolo_m": 24.2}
ABLATIONS = [
    Architecture("vrf_detr", ("msrf", "gmsc", "cgf")),
    Architecture("vrf_detr", ("gmsc_msrf",), (1, 3, 5), offset_limit=8),
    Architecture("vrf_detr", ("gmsc_agconv",)),
    Architecture("mfa_yolo_n", ("lfm", "psap", "ddh")),
    Architecture("mfa_yolo_n", dilations=(5, 3, 1)),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("model", settings.MODELS)
def test_parameter_count_is_the_papers(model):
    count = sum(p.numel() for p in Architecture(model).build(10).parameters())
    assert count / 1e6 == pytest.approx(PAPER_MILLIONS[model], rel=0.02)


@pytest.mark.parametrize("architecture", [*map(Architecture, settings.MODELS), *ABLATIONS], ids=str)
def test_every_network_gives_boxes_and_trains_every_parameter(architecture):
    network = architecture.build(3)
    out = network(torch.rand(2, 3, 64, 96))
    assert out["logits"].shape == (2, 126, 3)
    assert out["boxes"].shape == (2, 126, 4)
    sum(value.sum() for value in out.values()).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


@pytest.mark.parametrize(
    "fields", [{"without": ("cgf",)}, {"dilations": (1, 3)}, {"dilations": (0, 1, 2)}, {"offset_limit": 8}]
)
def test_a_switch_that_does_not_apply_is_refused(fields):
    with pytest.raises(ConfigError):
        Architecture("mfa_yolo_n", **fields)


@pytest.mark.parametrize("model", settings.MODELS)
@torch.no_grad()
def test_outputs_match_the_reference(model, shared):
    spec = importlib.util.spec_from_file_location("reference", shared / "reference" / "networks.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    reference = module.build(model).eval()
    if (trained := shared / "models" / f"{model}.safetensors").exists():
        reference.load_state_dict(load_file(trained))
    network = Architecture(model).build(10).eval()
    network.load_state_dict(reference.state_dict())
    image = torch.rand(2, 3, 96, 160)
    ours, theirs = network(image), reference(image)
    torch.testing.assert_close(ours["logits"], theirs["logits"], atol=1e-3, rtol=0)
    torch.testing.assert_close(ours["boxes"], theirs["boxes"], atol=1e-2, rtol=0)


def test_deformable_convolution_matches_torchvision():
    ops = pytest.importorskip("torchvision.ops")
    layer, x, field = DeformableConv(8), torch.randn(2, 8, 7, 9), 3 * torch.randn(2, 27, 7, 9)
    dy_dx = field[:, :18].unflatten(1, (9, 2)).flip(2).flatten(1, 2)
    kernel = layer.weight.view(8, 3, 3, 8).permute(0, 3, 1, 2)
    expected = ops.deform_conv2d(x, dy_dx, kernel, padding=1, mask=field[:, 18:].sigmoid())
    torch.testing.assert_close(layer(x, field), expected, atol=1e-4, rtol=0)


def test_both_ways_of_sampling_agree_inside_and_outside_the_map():
    features, xy = torch.randn(2, 4, 5, 7), 12 * torch.rand(2, 50, 3, 2) - 3
    torch.testing.assert_close(gather_sample(features, xy), sample(features, xy), atol=1e-4, rtol=0)


def test_offset_limit_bounds_the_offsets():
    attention = DeformableAttention(64, offset_limit=8)
    torch.nn.init.normal_(attention.offsets.weight, std=100)
    assert 7.9 < attention.sampling_offsets(torch.randn(1, 5, 64)).abs().max() <= 8


@torch.no_grad()
def test_masked_extra_queries_leave_the_others_alone():
    network, image = find_checkpoint("vrf_detr", None)[0].network(), torch.rand(1, 3, 64, 64)
    alone = network(image)["boxes"]
    allowed = torch.ones(88, 88, dtype=torch.bool)
    allowed[:84, 84:] = False
    extra = ExtraQueries(torch.randn(1, 4, 256), torch.full((1, 4, 2), 30.0), torch.full((1, 4, 2), 9.0), allowed)
    torch.testing.assert_close(network(image, extra=extra)["boxes"][:, :84], alone, atol=1e-3, rtol=0)
