"""The node that a replay plays to: one started for it, or one that is already running."""

import contextlib
import logging
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from vision_msgs.msg import LabelInfo, VisionInfo

from vrf_perception.errors import ConfigError
from vrf_perception.messages.typestore import COMPRESSED_IMAGE, IMAGE
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.tools.peer import TIMEOUT, Peer
from vrf_perception.ros.tools.process import NodeError, NodeProcess

DISCOVERY_SECONDS = 30.0

log = logging.getLogger("vrf_perception")


class RunningNode:
    """One camera of a running detector node.

    Attributes:
        threshold: the one that the node had when it was found.
        tracking: whether it publishes tracks.
    """

    def __init__(self, peer: Peer, namespace: str) -> None:
        self.peer, self._namespace = peer, posixpath.join("/", namespace.strip("/"))
        where = f"a detector node in {self._namespace}: check that it runs, its namespace, and ROS_DOMAIN_ID"
        patience = TIMEOUT if peer.process else DISCOVERY_SECONDS
        self._node = peer.wait_for(lambda: self._publisher_of("label_info"), where, patience)
        self.name = posixpath.join(self._node.node_namespace, self._node.node_name)
        self.threshold = round(peer.latched(LabelInfo, posixpath.join(self._namespace, "label_info")).threshold, 6)
        self.description = peer.latched(VisionInfo, posixpath.join(self._namespace, "vision_info")).method
        image_topic = self.wait_for(self._image_topic, f"{self.name} to become active")
        self.tracking = self._publisher_of("tracks") is not None
        self.camera = CameraClient(peer, self._namespace, image_topic)
        self.refuse_other_cameras(own=0)

    def refuse_other_cameras(self, own: int) -> None:
        """`own` is how many publishers the replay itself has."""
        topic, count = self.camera.image_topic, self.peer.node.count_publishers
        if count(topic) + count(f"{topic}/compressed") > own:
            raise ConfigError(f"a camera publishes on {topic}: stop it, or its frames would mix with the bag's")

    @contextlib.contextmanager
    def lowered(self, threshold: float) -> Iterator[None]:
        """Has the node publish every score from `threshold` up, while its tracker goes on as in flight."""
        changes = {"threshold": float(threshold), "hypothesis_threshold": float(threshold)}
        request = GetParameters.Request(names=[*changes, *(["new_track_score"] if self.tracking else [])])
        values = self.peer.call(GetParameters, f"{self.name}/get_parameters", request).values
        before = dict(zip(request.names, map(parameter_value_to_python, values), strict=True))
        if before.get("new_track_score") == "auto":
            changes["new_track_score"] = self.threshold
        try:
            self._set(changes)
            yield
        finally:
            if self.peer.process is None and self._publisher_of("label_info"):
                self._set(before)

    def wait_for(self, condition: Callable[[], Any], what: str, timeout: float = TIMEOUT) -> Any:
        """The condition's first true value, unless the node goes away first."""

        def attempt() -> Any:
            if not (result := condition()) and self.peer.process is None and not self._publisher_of("label_info"):
                raise NodeError(f"{self.name} went away while the replay waited for {what}")
            return result

        return self.peer.wait_for(attempt, what, timeout)

    def _set(self, values: Mapping[str, Any]) -> None:
        if not (result := self.peer.set_parameters(values, self.name)).successful:
            raise NodeError(f"{self.name} refused {dict(values)}: {result.reason}")

    def _publisher_of(self, name: str) -> Any:
        """None too while discovery has yet to name the publisher's node."""
        publishers = self.peer.node.get_publishers_info_by_topic(posixpath.join(self._namespace, name))
        return next((info for info in reversed(publishers) if "UNKNOWN" not in info.node_name), None)

    def _image_topic(self) -> str | None:
        """What the node listens to, after any remapping. Of several cameras, the one in this namespace."""
        listed = self.peer.node.get_subscriber_names_and_types_by_node(self._node.node_name, self._node.node_namespace)
        # Once a camera has gone, the node returns from its /compressed topic to waiting for an Image on its own.
        live = self.peer.node.count_publishers
        topics = [topic for topic, types in listed if IMAGE in types or (COMPRESSED_IMAGE in types and live(topic))]
        if self._node.node_namespace != self._namespace:
            own = [topic for topic in topics if topic.startswith(f"{self._namespace}/")]
            topics = own if len(topics) > 1 else topics
        return topics[0] if topics else None


@contextlib.contextmanager
def open_node(parameters: Mapping[str, Any], attach: str | None) -> Iterator[RunningNode]:
    """Starts a node with `parameters` on a private domain or, given a namespace to `attach` to, finds one there."""
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(NodeProcess(parameters)) if attach is None else None
        node = RunningNode(stack.enter_context(Peer(process)), attach or "")
        log.info("Playing to %s: %s", node.name, node.description)
        yield node
