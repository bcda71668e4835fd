import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.errors import InferenceError
from vrf_perception.inference.selection import (
    NMS_IOU,
    Candidates,
    nms,
    select,
    top_candidates,
    unpack,
)


def crowd(seed, count, spread):
    random = np.random.default_rng(seed)
    centre, size = random.uniform(0, spread, (count, 2)), random.uniform(8, 30, (count, 2))
    return np.concatenate((centre - size / 2, centre + size / 2), 1).astype(np.float32)


def chain(count):
    """Each box overlaps the next and no other, so each verdict hangs on the one before."""
    return np.array([[2 * i, 0, 2 * i + 10, 10] for i in range(count)], np.float32)


def as_shortlist(boxes, logits):
    return unpack(top_candidates(torch.from_numpy(boxes)[None], torch.from_numpy(logits)[None]).numpy())[0]


@given(st.integers(0, 1000), st.integers(0, 400), st.sampled_from([5, 40, 300]), st.sampled_from([0.3, 0.5, 0.7]))
def test_nms_matches_torchvision(seed, count, spread, iou):
    ops = pytest.importorskip("torchvision.ops")
    boxes = torch.from_numpy(crowd(seed, count, spread))
    expected = np.isin(np.arange(count), ops.nms(boxes, -torch.arange(count).float(), iou).numpy())
    np.testing.assert_array_equal(nms(boxes.numpy(), iou), expected)


def test_every_second_box_of_a_long_chain_is_kept():
    boxes, logits = chain(40), np.linspace(3, 1, 40, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(select(Candidates(boxes, logits), 0.5).xyxy, boxes[::2])


@pytest.mark.parametrize("threshold", [0, 0.3, 0.99])
def test_the_shortlist_selects_what_the_host_selects(threshold):
    boxes, logits = crowd(1, 5000, 400), np.random.default_rng(1).normal(0, 2, (5000, 4)).astype(np.float32)
    on_host, in_graph = select(Candidates(boxes, logits), threshold), select(as_shortlist(boxes, logits), threshold)
    assert len(on_host) > 20
    np.testing.assert_array_equal(in_graph.xyxy, on_host.xyxy)
    np.testing.assert_array_equal(in_graph.scores, on_host.scores)


def test_one_object_under_two_classes_is_one_box_with_both_scores():
    found = select(Candidates(np.float32([[0, 0, 10, 10]] * 2), np.float32([[2, 0], [-1, 1]])), 0.5)
    np.testing.assert_allclose(found.scores, [[0.8808, 0.5]], atol=1e-4)


def test_boxes_of_one_view_do_not_suppress_each_other():
    boxes = np.float32([[0, 0, 10, 10]] * 3)
    assert nms(boxes, NMS_IOU, np.array([0, 0, 1])).tolist() == [True, True, False]


@pytest.mark.parametrize("prepare", [Candidates, as_shortlist])
def test_one_nan_among_many_is_an_error(prepare):
    boxes, logits = crowd(2, 6000, 600), np.zeros((6000, 2), np.float32)
    logits[5555, 1] = np.nan
    with pytest.raises(InferenceError, match="not finite"):
        select(prepare(boxes, logits), 0.9)
