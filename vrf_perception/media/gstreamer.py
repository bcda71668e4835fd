"""Frames of a GStreamer pipeline, through an OpenCV that has GStreamer."""

import re
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from vrf_perception.errors import ConfigError, DataError
from vrf_perception.media.connections import OPEN_SECONDS, SILENCE_SECONDS
from vrf_perception.media.gstreamer_losses import guarding
from vrf_perception.settings.sources import redact

_NEWEST_ONLY = "appsink drop=true max-buffers=1 sync=false"
# OpenCV would hand over the planes of YUV as one grey picture.
_TO_BGR = "videoconvert name={} ! video/x-raw,format=BGR"


def require_gstreamer() -> None:
    if not re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        raise ConfigError(
            f"a GStreamer pipeline needs an OpenCV with GStreamer, and {cv2.__version__} at {cv2.__file__} has none: "
            "use JetPack's or apt's python3-opencv in place of pip's"
        )


def pipeline_frames(pipeline: str, on_lost: Callable[[], None]) -> Iterator[np.ndarray]:
    """Each frame as BGR, until the pipeline ends or fails. The pipeline may leave out its appsink.

    `on_lost` is called, on one of GStreamer's threads, for each picture that is held back after a loss.
    """
    if redact(pipeline) != pipeline:  # OpenCV's warnings quote the pipeline
        (getattr(cv2, "setLogLevel", None) or cv2.utils.logging.setLogLevel)(0)
    with guarding(on_lost) as name:
        to_bgr = _TO_BGR.format(name)
        complete, sinks = re.subn(r"!\s*(?=appsink\b)", f"! {to_bgr} ! ", pipeline, count=1)
        complete += "" if sinks else f" ! {to_bgr} ! {_NEWEST_ONLY}"
        capture = cv2.VideoCapture(complete, cv2.CAP_GSTREAMER, _timeouts())
        try:
            if not capture.isOpened():
                raise DataError("the pipeline does not start: try it with gst-launch-1.0, which gives the cause")
            while (bgr := capture.read()[1]) is not None:
                yield bgr
        finally:
            capture.release()


def _timeouts() -> list[int]:
    """Before 4.7, OpenCV has no timeouts for GStreamer, and refuses to open a pipeline if it is given any."""
    if tuple(map(int, cv2.__version__.split(".")[:2])) < (4, 7):
        return []
    opening, reading = round(1000 * OPEN_SECONDS), round(1000 * SILENCE_SECONDS)
    return [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, opening, cv2.CAP_PROP_READ_TIMEOUT_MSEC, reading]
