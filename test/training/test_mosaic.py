import dataclasses

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.datasets import Record
from vrf_perception.errors import ConfigError
from vrf_perception.simulation import Flight
from vrf_perception.training.annotations import looks_top_down
from vrf_perception.training.batch import paint
from vrf_perception.training.image_cache import ImageCache, slots_within, stored_sizes
from vrf_perception.training.mosaic import Mosaic
from vrf_perception.training.recipe import Recipe


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Black images of three shapes, with a wide red box of class 0. One also has a blue box of class 1."""
    folder, made = tmp_path_factory.mktemp("blocks"), []
    for index in range(12):
        width, height = ((160, 120), (90, 150), (400, 200))[index % 3]
        boxes = (np.array([[0.1, 0.1, 0.6, 0.25], [0.7, 0.7, 0.9, 0.9]]) * ((width, height) * 2)).round()
        boxes = boxes[: 1 + (index == 5)]
        bgr = np.zeros((height, width, 3), np.uint8)
        for (left, top, right, bottom), channel in zip(boxes.astype(int), (2, 0), strict=False):
            bgr[top:bottom, left:right, channel] = 255
        cv2.imwrite(str(folder / f"{index}.png"), bgr)
        made.append(Record(str(index), folder / f"{index}.png", width, height, boxes, np.arange(len(boxes))))
    return made


def make_mosaic(records, slots=1000, **changes):
    recipe = Recipe(**{"resolution": 128, "canvas": (128, 96), "batch": 4, "colour": 0} | changes)
    return Mosaic(ImageCache(records, stored_sizes(records, 180), slots, (0,), torch.device("cpu")), recipe, (0,))


def painted(mosaic, batch, *options):
    return paint(mosaic.cache.pixels, batch.layout, *mosaic.recipe.canvas_size, *options)


@given(step=st.integers(0, 1000), turn=st.sampled_from([0, 1]), rare=st.sampled_from([0, 1]), slots=st.integers(4, 12))
def test_every_box_fits_its_object_in_the_painted_canvas(records, step, turn, rare, slots):
    mosaic = make_mosaic(records, slots, turn=turn, rare_classes=rare, mosaic=0.5)
    batch = mosaic.batch(step, 0)
    for canvas, split, boxes, labels, valid in zip(
        painted(mosaic, batch), batch.layout.split, *batch.targets[:3], strict=True
    ):
        for box, label in zip(boxes[valid], labels[valid], strict=True):
            colour = canvas[2 * label] - canvas[1]  # red or blue; grey padding and black cancel
            left, top, right, bottom = box.round().int().tolist()
            assert (colour[top + 1 : bottom - 1, left + 1 : right - 1] > 0.7).all()
            if split.tolist() == [128, 96]:  # one image, so nothing else has this colour
                assert colour.sum().item() == pytest.approx((box[2:] - box[:2]).prod().item(), rel=0.2)


def test_turning_gives_all_eight_symmetries_and_flipping_two(records):
    def symmetries(**changes):
        placement = make_mosaic(records, batch=64, **changes).batch(0, 0).layout.placement.flatten(0, 1)
        return {tuple(row) for row in (placement[:, [2, 3, 6]] > 0).tolist()}

    assert symmetries() == {(True, True, False), (False, True, False)}
    assert len(symmetries(turn=1)) == 8


def test_only_views_from_above_are_taken_for_top_down(records):
    def view(tilt):
        truth = Flight(frames=1, altitude=60, tilt=tilt)[0].truth
        return Record("", None, 1280, 720, truth.xyxy.astype(float), truth.class_id)

    assert [looks_top_down(record) for record in (view(0), view(50), records[0])] == [True, False, False]
    views = [dataclasses.replace(view(tilt), path=records[0].path) for tilt in (0, 50)]
    mosaic = make_mosaic(views, batch=64, turn_top_down=1)
    layout = mosaic.batch(0, 0).layout
    assert layout.slots[layout.placement[..., 6] > 0].unique().tolist() == [0]


def test_rare_classes_are_shown_far_more_often(records):
    def count(share):
        targets = make_mosaic(records, batch=200, rare_classes=share).batch(0, 0).targets
        return int((targets.labels[targets.valid] == 1).sum())

    assert count(1) > 5 * count(0) > 0


def test_mixup_carries_both_canvases_objects_and_stops_in_the_calm_end(records):
    plain, mixing = make_mosaic(records, mosaic=0), make_mosaic(records, mosaic=0, mixup=1)
    alone, mixed = plain.batch(1, 0), mixing.batch(1, 0)
    area = [(t.boxes[..., 2:] - t.boxes[..., :2]).prod(-1).sum(1) for t in (alone.targets, mixed.targets)]
    assert torch.allclose(area[1], area[0] + area[0].roll(1))
    canvases, share = painted(plain, alone), mixed.layout.blend[:, None, None, None]
    assert torch.allclose(painted(mixing, mixed), canvases * (1 - share) + canvases.roll(1, 0) * share, atol=1e-5)
    assert not mixing.batch(1, 0.95).layout.blend.any()


def test_the_teacher_sees_the_same_canvases_enlarged(records):
    mosaic = make_mosaic(records, mixup=1, turn=1)
    batch = mosaic.batch(3, 0)
    assert (F.avg_pool2d(painted(mosaic, batch, 2, 2), 2) - painted(mosaic, batch)[:2]).abs().mean() < 0.005


def test_objects_beyond_the_capacity_and_unlabelled_areas_are_ignored_not_background(records):
    corners = np.stack(np.meshgrid(np.arange(30) * 5.0, np.arange(30) * 3.0), -1).reshape(-1, 2)
    boxes = np.vstack((np.hstack((corners, corners + 3)), [[5, 100, 5, 110]]))  # 900, and one without a width
    region = np.array([[120.0, 104, 160, 120]])
    crowd = dataclasses.replace(records[0], xyxy=boxes, class_id=np.zeros(901, int), ignored=region)
    whole = {"mosaic": 0, "flip": 0, "zoom": (1, 1), "batch": 1}
    targets = make_mosaic([crowd], **whole).batch(0, 0).targets
    assert targets.valid.sum() == 384
    assert targets.ignored[0, :9, :15].float().mean() > 0.95
    targets = make_mosaic([crowd], max_objects=1000, **whole).batch(0, 0).targets
    assert targets.valid.sum() == 900
    assert targets.ignored[0].nonzero().tolist() == [[y, x] for y in (10, 11) for x in range(12, 16)]
    assert (
        not make_mosaic([crowd], max_objects=1000, ignored_regions="background", **whole)
        .batch(0, 0)
        .targets.ignored.any()
    )


@pytest.mark.parametrize("slots", [5, 12])
def test_an_epoch_shows_each_image_once_and_any_step_can_be_resumed(records, slots):
    mosaic, seen = make_mosaic(records, slots), []
    for step in range(6):
        batch = mosaic.batch(step, 0)
        seen += mosaic.cache.held[batch.layout.slots[:, 0]].tolist()
    assert len(mosaic.cache.pixels) == slots
    assert sorted(seen[:12]) == sorted(seen[12:]) == list(range(12)) != seen[:12] != seen[12:]
    resumed = make_mosaic(records, slots)
    assert torch.equal(painted(resumed, resumed.batch(5, 0)), painted(mosaic, batch))


def test_the_bank_fits_the_memory_given():
    sizes = np.full((5000, 2), 100)
    assert [slots_within(30_000 * room, sizes, 8, 1) for room in (6000, 4000, 100)] == [5000, 1024, 100]
    assert slots_within(30_000 * 4000, sizes, 8, processes=2) == 2500
    with pytest.raises(ConfigError, match="raise --memory"):
        slots_within(30_000 * 7, sizes, 8, 1)
