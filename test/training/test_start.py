import pytest
import torch

from vrf_perception.errors import ConfigError
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.simulation import sample_frame
from vrf_perception.training.recipe import Recipe
from vrf_perception.training.start import starting_point


@pytest.fixture(scope="module")
def image():
    return torch.from_numpy(sample_frame(640, 384)[96:288, 192:448, ::-1].copy()).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("model", ["mfa_yolo_n", "vrf_detr"])
def test_classes_whose_names_match_keep_their_rows(model):
    shipped, _ = find_checkpoint(model, None)
    start = starting_point(Recipe(model=model), ["Awning Tricycle", "car"])
    resized = 0
    for name, tensor in start.network.state_dict().items():
        old = shipped.tensors[name].to(tensor.dtype)
        resized += tensor.shape != old.shape
        assert torch.equal(tensor, old) if tensor.shape == old.shape else torch.equal(tensor, old[[7, 3]]), name
    assert resized == (10 if model == "vrf_detr" else 2)


def test_ten_other_classes_do_not_inherit_rows_by_position():
    shipped, _ = find_checkpoint("mfa_yolo_n", None)
    network = starting_point(Recipe(model="mfa_yolo_n"), shipped.class_names[::-1]).network
    assert torch.equal(network.head.class_out.bias, shipped.tensors["head.class_out.bias"].flip(0))


@torch.no_grad()
def test_a_restarted_decoder_begins_at_its_proposals_and_cannot_run_away(image):
    start = starting_point(Recipe.load("vrf_detr_continue"), find_checkpoint("vrf_detr", None)[0].class_names)
    decoder = start.network.eval().decoder
    decoder.training = True
    out = start.network(image)
    best = out["proposal_logits"][0].amax(-1).topk(300).indices
    assert torch.allclose(out["boxes"][0], out["proposal_boxes"][0, best], atol=1e-3)
    assert (
        torch.corrcoef(torch.stack((out["logits"].flatten(), out["proposal_logits"][0, best].flatten())))[0, 1] > 0.95
    )

    seen = []
    decoder.position[-1].bias.normal_(0, 1000)
    decoder.layers[0].cross.offsets.weight.normal_(0, 1000)
    decoder.layers[0].cross.register_forward_pre_hook(lambda cross, inputs: seen.append(inputs[0]))
    start.network(image)
    assert seen[0].square().mean() < 4
    assert decoder.layers[0].cross.sampling_offsets(seen[0]).abs().max() <= start.architecture.offset_limit == 8


def test_an_ablation_keeps_what_still_fits():
    shipped, _ = find_checkpoint("mfa_yolo_n", None)
    start = starting_point(Recipe(model="mfa_yolo_n", without=("DDH", "lfm"), dilations=(1, 2, 3)), ["car"])
    assert (start.architecture.without, start.architecture.dilations) == (("ddh", "lfm"), (1, 2, 3))
    assert torch.equal(start.network.down4.conv.weight, shipped.tensors["down4.conv.weight"].float())


def test_a_model_without_shipped_weights_starts_from_scratch():
    assert starting_point(Recipe(model="mfa_yolo_m"), ["car"]).origin is None


def test_a_decoder_is_bounded_from_scratch_and_for_new_classes():
    assert starting_point(Recipe(scratch=True), ["car"]).architecture.offset_limit == 8
    start, shipped = starting_point(Recipe(), ["boat", "car"]), find_checkpoint("vrf_detr", None)[0]
    assert (start.new_classes, start.architecture.offset_limit) == (("boat",), 8)
    assert start.network.decoder.layers[-1].class_out.bias[1] == shipped.tensors["decoder.proposal_class.bias"][3]


def test_an_unknown_part_cannot_be_frozen():
    with pytest.raises(ConfigError, match="choose from stem, stage3"):
        starting_point(Recipe(model="mfa_yolo_n", freeze=("backbone",)), ["car"])
