import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torchvision import ops

from vrf_perception.networks.ddh import BINS, decode_bins
from vrf_perception.networks.decoder import Decoder, corners
from vrf_perception.networks.grid import STRIDES, anchors
from vrf_perception.training.assignment import iou_and_giou, one_to_one, task_aligned
from vrf_perception.training.batch import BatchTargets
from vrf_perception.training.denoising import Denoiser, denoising_targets
from vrf_perception.training.losses import detr_losses, yolo_losses
from vrf_perception.training.recipe import Recipe

SIDE = 128
SHAPES = [(SIDE // stride,) * 2 for stride in STRIDES]
CENTRES, CELL_STRIDES = anchors(SHAPES, torch.device("cpu"))
RECIPE = Recipe(denoising_pairs=12)


def random_boxes(count, side=SIDE, least=2, most=30):
    return corners(torch.rand(count, 2) * side, least + torch.rand(count, 2) * (most - least))


def make_targets(boxes, padding=2):
    valid = torch.arange(len(boxes) + padding) < len(boxes)
    boxes = torch.cat((torch.as_tensor(boxes).reshape(-1, 4).float(), torch.zeros(padding, 4)))
    return BatchTargets(boxes[None], (torch.arange(len(boxes)) % 2)[None], valid[None], torch.zeros(1, *SHAPES[0]) > 0)


def yolo_outputs(logits, bins):
    return {"logits": logits, "bins": bins, "boxes": decode_bins(bins, CENTRES, CELL_STRIDES)}


def leaves():
    return torch.zeros(1, len(CENTRES), 2, requires_grad=True), torch.zeros(
        1, len(CENTRES), 4, BINS, requires_grad=True
    )


def levels():
    return [torch.randn(1, 256, *shape) for shape in SHAPES]


@given(st.integers(0, 1000))
def test_overlaps_equal_torchvisions(seed):
    torch.manual_seed(seed)
    a, b = random_boxes(20), random_boxes(30)
    iou, giou = iou_and_giou(a[:, None], b)
    assert torch.allclose(iou, ops.box_iou(a, b), atol=1e-5)
    assert torch.allclose(giou, ops.generalized_box_iou(a, b), atol=1e-5)


def test_matching_is_one_to_one_and_nearly_the_hungarian_optimum():
    torch.manual_seed(0)
    targets = make_targets(random_boxes(150, side=200, least=8))
    boxes, logits = targets.boxes[:, :150].repeat(1, 2, 1) + 2 * torch.randn(1, 300, 4), torch.randn(1, 300, 2)
    rows, won, _ = (part[0, :, 0] for part in one_to_one(logits, boxes, targets))
    assert len(rows[won].unique()) == won.sum() > 140 and not won[150:].any()
    fit = logits[0].sigmoid().T[targets.labels[0]].sqrt() * iou_and_giou(boxes, targets.boxes[0, :, None])[0] ** 1.5
    assert fit[won, rows[won]].sum() > 0.98 * fit[linear_sum_assignment(fit, maximize=True)].sum()


@given(st.floats(0, SIDE - 2), st.floats(0, SIDE - 2))
def test_a_two_pixel_object_gets_a_cell_and_its_double_does_not_share_it(x, y):
    targets = make_targets([[x, y, x + 2, y + 2]] * 2)
    rows, won, quality = task_aligned(
        torch.zeros(1, len(CENTRES), 2), corners(CENTRES, 2 * CELL_STRIDES)[None], targets, 10, 6
    )
    assert len(rows[won].unique()) == won.sum() > 0
    assert quality.max() > 0 and not won[0, 2:].any()


def test_minimising_the_yolo_loss_recovers_the_objects():
    targets, (logits, bins) = make_targets([[10, 20, 17, 31], [50, 40, 110, 100]]), leaves()
    optimizer = torch.optim.Adam([logits, bins], 0.3)
    for _ in range(150):
        optimizer.zero_grad()
        sum(yolo_losses(yolo_outputs(logits, bins), targets, RECIPE).values()).backward()
        optimizer.step()
    best = logits[0].argmax(0)
    assert torch.allclose(yolo_outputs(logits, bins)["boxes"][0, best], targets.boxes[0, :2], atol=1)
    assert logits[0, best].sigmoid().round().tolist() == [[1, 0], [0, 1]]
    assert (logits.sigmoid() > 0.1).sum() <= 20


def test_an_ignored_area_teaches_nothing_but_its_labelled_objects():
    targets, (logits, bins) = make_targets([[10, 10, 26, 26]]), leaves()
    targets.ignored[:, :, :8] = True
    yolo_losses(yolo_outputs(logits, bins), targets, RECIPE)["class"].backward()
    taught, near = logits.grad[0].abs().sum(-1) > 0, ((CENTRES - 18).abs() < 8).all(-1)
    assert torch.equal(taught, (CENTRES[:, 0] >= 64) | near)


@pytest.mark.parametrize("case", ["empty", "zero-size", "900 objects"])
def test_losses_and_gradients_are_finite(case):
    torch.manual_seed(0)
    boxes = {"empty": [], "zero-size": [[9, 9, 9, 9], [40, 40, 40, 60]], "900 objects": random_boxes(900)}[case]
    targets, (logits, bins), decoder = make_targets(boxes), leaves(), Decoder(256, 2, 8.0)
    outputs = decoder(levels(), 0.0, Denoiser(2)(targets, torch.rand(1, 24, 6)))
    terms = [*yolo_losses(yolo_outputs(logits, bins), targets, RECIPE).values()]
    terms += detr_losses(outputs, targets, RECIPE).values()
    gradients = torch.autograd.grad(sum(terms), [logits, bins, *decoder.parameters()])
    assert all(tensor.isfinite().all() for tensor in (*terms, *gradients))
    assert min(terms) >= 0 < gradients[0].abs().sum()


def test_near_denoising_queries_are_nearer_than_far_ones():
    torch.manual_seed(0)
    targets = make_targets(random_boxes(7, least=20))
    queries = Denoiser(2)(targets, torch.rand(1, 400, 6))
    wanted = denoising_targets(targets, 200).boxes.repeat(1, 2, 1)
    error = (corners(queries.centre, queries.size) - wanted).abs() / (wanted[..., 2:] - wanted[..., :2]).repeat(1, 1, 2)
    assert error[0, :200].max() <= 0.2501 and error[0, 200:].min() > 0.2499


@torch.no_grad()
def test_denoising_leaks_the_truth_neither_to_the_real_queries_nor_between_groups():
    torch.manual_seed(0)
    decoder, maps = Decoder(256, 2, 8.0), levels()
    queries = Denoiser(2)(make_targets(random_boxes(4)), torch.rand(1, 24, 6))
    before = decoder(maps, 0.0, queries)["logits"][0]
    assert torch.allclose(before[:300], decoder(maps)["logits"][0], atol=1e-4)
    queries.content[0, 0] += 5
    changed = (decoder(maps, 0.0, queries)["logits"][0] - before).abs().amax(-1) > 1e-5
    assert (changed.nonzero()[:, 0] - 300).tolist() == [0, 1, 2, 3, 12, 13, 14, 15]
