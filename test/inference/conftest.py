import numpy as np
import pytest

from vrf_perception import Detector
from vrf_perception.detections import box_iou
from vrf_perception.simulation import Flight


@pytest.fixture(scope="session")
def scene():
    return Flight(width=960, height=540, altitude=35, tilt=15, seed=3)[5]


@pytest.fixture(scope="session")
def eager():
    """Detectors in fp32, shared between tests, which must not change them."""
    return {m: Detector(m, 384, "fp32", "cpu", "eager") for m in ("vrf_detr", "mfa_yolo_n")}


@pytest.fixture
def assert_same_objects():
    def check(found, expected, int8=False):
        """Each side's confident objects are among the other's."""
        for one, other in ((expected[expected.confidence > 0.55], found), (found[found.confidence > 0.55], expected)):
            assert len(one) >= 5
            overlap = box_iou(one.xyxy, other.xyxy)
            assert overlap.max(1).min() > 0.8
            assert np.median(overlap.max(1)) > (0.94 if int8 else 0.97)
            assert np.median(np.abs(one.confidence - other.confidence[overlap.argmax(1)])) < (0.04 if int8 else 0.02)

    return check
