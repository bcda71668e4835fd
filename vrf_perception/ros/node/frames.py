"""Where one camera's frames come from."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from vrf_perception.media.frame import Frame
from vrf_perception.ros.node.diagnostics import CameraHealth
from vrf_perception.ros.node.stream_input import StreamInput
from vrf_perception.ros.subscriber import ImageSubscriber
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import Settings


class FrameInput(Protocol):
    """Calls back with each frame, whose `label` is its header. `topic` names the camera in diagnostics."""

    topic: str

    def follow(self) -> None:
        """Starts or adapts the input. It is called regularly while the node is active."""

    def close(self) -> None:
        """Stops the input until the next `follow`."""

    def offer(self, header: Any, bgr: np.ndarray) -> None:
        """Publishes an answered frame for viewers and bags, unless it came from a topic."""

    def describe(self) -> str:
        """How frames arrive."""

    def explain_loss(self) -> str:
        """What to do about frames that are lost on the way."""

    def explain_silence(self) -> str:
        """Why no frame may be arriving."""


def open_frames(
    topics: Topics, settings: Settings, camera: int, on_frame: Callable[[Frame], None], health: CameraHealth
) -> FrameInput:
    def on_video_lost(frames: int, cause: str) -> None:
        health.lost += frames
        health.flag(cause)

    if settings.source and settings.source[camera]:
        return StreamInput(topics, settings, camera, on_frame, on_video_lost)
    return ImageSubscriber(
        topics, settings.image_topic, on_frame, health.count_lost, health.expect_frames, on_video_lost
    )
