"""Subscribes to the topics of a vehicle and its cameras."""

from vrf_perception.geo import CameraRig, Vehicle
from vrf_perception.messages import telemetry
from vrf_perception.messages.autopilots import Autopilot, Feed
from vrf_perception.ros.subscriber import Subscriber
from vrf_perception.ros.topics import Topics
from vrf_perception.settings import ROWS


class VehicleReader:
    """Feeds `vehicle` from the topics that its settings name. `autopilot` says how each is read.

    Attributes:
        subscribers: all of them, the cameras' too.
    """

    def __init__(self, topics: Topics, vehicle: Vehicle, autopilot: Autopilot) -> None:
        self.vehicle, self._topics, self._autopilot = vehicle, topics, autopilot
        self.subscribers: list[Subscriber] = []
        self._required = self._subscribe(topics, autopilot.vehicle_feeds(vehicle))

    def add_camera(self, topics: Topics, camera: int) -> tuple[CameraRig, list[Subscriber]]:
        """The camera's rig, and the subscribers that must have been heard before a frame of it can be placed."""
        settings = self.vehicle.settings
        rig, beside_image = telemetry.camera_rig(self.vehicle, camera, topics.resolve(settings.image_topic))
        # The setting, or a remapping of `camera_info`, overrides the topic beside the image.
        unmapped = topics.node.resolve_topic_name(topics.name("camera_info"), only_expand=True)
        usual = beside_image if topics.resolve("camera_info") == unmapped else "camera_info"
        own = self._subscribe(topics, self._autopilot.camera_feeds(rig, settings.camera_info_topic or usual))
        return rig, own + self._required

    def explain_no_fix(self) -> str | None:
        """Why there is no latitude and longitude. None for a vehicle that shows no sign of having a receiver."""
        for fix in (each for each in self.subscribers if each.types == self._autopilot.fix_types):
            if fix.heard:
                return f"{fix.topic} has no valid fix near the time of the frame"
            if self.vehicle.settings.fix_topic != ROWS["fix_topic"].default:
                return fix.explain_silence()
        return None

    def _subscribe(self, topics: Topics, feeds: list[Feed]) -> list[Subscriber]:
        """Returns the subscribers of the required feeds."""
        made = {feed: self._subscriber(topics, feed) for feed in feeds}
        self.subscribers += made.values()
        return [subscriber for feed, subscriber in made.items() if feed.is_required]

    def _subscriber(self, topics: Topics, feed: Feed) -> Subscriber:
        return Subscriber(topics, feed.topic, feed.types, lambda message: feed.read(message, self._topics.now()))
