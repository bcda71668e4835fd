"""Runs pipelines on cameras that do not wait: the newest frame is detected, and every frame gets live tracks."""

from vrf_perception.live.pipeline import LivePipeline, follow_camera
from vrf_perception.live.recovery import Recovery
from vrf_perception.live.scheduler import Scheduler
from vrf_perception.live.tracks import LiveThread, LiveTracks
