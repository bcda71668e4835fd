"""MFA-YOLO's sparse head loses no object that the full head reports."""

import cv2
import numpy as np
import onnx
import pytest
import torch

from vrf_perception.detections import box_iou
from vrf_perception.inference.backends.onnxruntime import OnnxRuntime
from vrf_perception.inference.backends.openvino import OpenVino
from vrf_perception.inference.branches import with_a_branch_for_each_k
from vrf_perception.inference.export import scorer_as_onnx, trace
from vrf_perception.inference.scorer import Scorer, fast_scorer, plain_scorer, with_bgr_input
from vrf_perception.inference.selection import Candidates, select
from vrf_perception.networks.architecture import Architecture
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.networks.optimize import optimize, sparse_head

CPU, SHAPE, THRESHOLD = torch.device("cpu"), (1, 384, 640, 3), 0.1


def on_arrays(scorer):
    return lambda canvases: [x.numpy() for x in scorer(torch.from_numpy(canvases))]


def objects(score, canvas):
    candidates = Candidates(*(x[0] for x in score(canvas[None])))
    return select(candidates, THRESHOLD), len(candidates.boxes)


@pytest.fixture(scope="module")
def checkpoint():
    return find_checkpoint("mfa_yolo_n", None)[0]


@pytest.fixture(scope="module")
def car_parks(scene, checkpoint):
    """One rendered car repeated over a strip, a third and all of a canvas, with what the full head finds there."""
    left, top, right, bottom = scene.truth.xyxy[5].astype(int)
    car = cv2.resize(scene.bgr[top - 10 : bottom + 10, left - 10 : right + 10], (20, 24), interpolation=cv2.INTER_AREA)
    canvases = np.tile(car, (3, 16, 32, 1))
    canvases[0, 48:] = canvases[1, 120:] = 114
    full = on_arrays(plain_scorer(checkpoint, CPU))
    return [(canvas, objects(full, canvas)[0]) for canvas in canvases]


def make(form, checkpoint):
    if form == "eager":
        return on_arrays(fast_scorer(checkpoint, CPU, torch.float32))
    if form == "graph":
        return on_arrays(Scorer(optimize(with_bgr_input(checkpoint.network()), "cuda"), torch.float32))
    model = scorer_as_onnx(checkpoint, SHAPE, "fp32", form)
    operators = [node.op_type for node in onnx.load_from_string(model).graph.node]
    assert ("If" in operators) == (form == "openvino")
    assert form != "tensorrt" or operators.count("TopK") == 2  # it refuses one of over 3,840 rows
    runtime = OpenVino("fp32") if form == "openvino" else OnnxRuntime("fp32")
    return runtime.load(runtime.compile(model))


@pytest.mark.parametrize("form", ["eager", "openvino", "onnxruntime", "graph", "tensorrt"])
def test_a_crowd_is_found_whole_and_a_cpu_decodes_fewer_cells_without_one(form, checkpoint, car_parks):
    score, rows = make(form, checkpoint), []
    for canvas, expected in car_parks:
        found, decoded = objects(score, canvas)
        rows.append(decoded)
        assert len(found) == pytest.approx(len(expected), abs=3)  # NMS may judge a moved box otherwise
        assert box_iou(expected.xyxy, found.xyxy).max(1).min() > 0.5
    assert len(expected) > 500 and rows[-1] > sparse_head.MAX_CANDIDATES
    assert len(set(rows)) == (1 if form in ("graph", "tensorrt") else 3)


def test_a_network_that_picks_no_cells_is_exported_for_openvino_too():
    module = Scorer(Architecture("mfa_yolo_n", ("lfm", "psap", "ddh")).build(2), torch.float32)
    model = trace(module, torch.zeros(1, 32, 32, 3, dtype=torch.uint8), "canvases", ("boxes", "logits"))
    assert with_a_branch_for_each_k(model) is model
