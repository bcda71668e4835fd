"""The node that a replay plays to: one started for it, or one that is already running."""

import contextlib
import logging
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.parameter import Parameter, parameter_value_to_python
from vision_msgs.msg import LabelInfo, VisionInfo

from vrf_perception.errors import ConfigError
from vrf_perception.messages.typestore import COMPRESSED_IMAGE, IMAGE
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.node import lease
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
        self._lapsed = False
        where = f"a detector node in {self._namespace}: check that it runs, its namespace, and ROS_DOMAIN_ID"
        patience = TIMEOUT if peer.process else DISCOVERY_SECONDS
        self._node = peer.wait_for(lambda: self._publisher_of("label_info"), where, patience)
        self.name = posixpath.join(self._node.node_namespace, self._node.node_name)
        listening = f"{self.name} to listen to an image topic: it must be active, and have no `source`"
        image_topic = self.wait_for(self._image_topic, listening, patience)
        self.tracking = self._publisher_of("tracks") is not None
        self.camera = CameraClient(peer, self._namespace, image_topic)
        self.refuse_other_cameras(own=0)
        if peer.process is None:
            self._lease({})  # a replay that was killed a moment ago may still hold one
        self.threshold = round(peer.latched(LabelInfo, posixpath.join(self._namespace, "label_info")).threshold, 6)
        self.description = peer.latched(VisionInfo, posixpath.join(self._namespace, "vision_info")).method

    def refuse_other_cameras(self, own: int) -> None:
        """`own` is how many publishers the replay itself has."""
        topic, count = self.camera.image_topic, self.peer.node.count_publishers
        if count(topic) + count(f"{topic}/compressed") > own:
            raise ConfigError(f"a camera publishes on {topic}: stop it, or its frames would mix with the bag's")

    @contextlib.contextmanager
    def lowered(self, threshold: float) -> Iterator[None]:
        """Has the node publish every score from `threshold` up, while its tracker goes on as in flight."""
        changes = {"threshold": float(threshold), "hypothesis_threshold": float(threshold)}
        request = GetParameters.Request(names=["new_track_score"])
        (new_track_score,) = self.peer.call(GetParameters, f"{self.name}/get_parameters", request).values
        if self.tracking and parameter_value_to_python(new_track_score) == "auto":
            changes["new_track_score"] = self.threshold
        if self.peer.process is None:
            with self._leased(changes):
                yield
        else:
            self._check_accepted(self.peer.set_parameters(changes, self.name))
            yield

    def wait_for(self, condition: Callable[[], Any], what: str, timeout: float = TIMEOUT) -> Any:
        """The condition's first true value, unless the node goes away first."""

        def attempt() -> Any:
            self._check_lease()
            if not (result := condition()) and self.peer.process is None and not self._publisher_of("label_info"):
                raise NodeError(f"{self.name} went away while the replay waited for {what}")
            return result

        return self.peer.wait_for(attempt, what, timeout)

    @contextlib.contextmanager
    def _leased(self, values: Mapping[str, Any]) -> Iterator[None]:
        """The node puts the values back by itself, if this process dies or loses its link."""
        ended = threading.Event()

        def renew() -> None:
            while not self._lapsed and not ended.wait(lease.RENEWAL_SECONDS):
                try:
                    self._lapsed = self._lease(values, lease.LEASE_SECONDS).reason != lease.RENEWED
                except NodeError:
                    self._lapsed = True

        renewing = threading.Thread(target=renew, name="lease", daemon=True)
        try:
            self._lease(values)  # an interrupt may come after the node has taken the values, but before its reply
            renewing.start()
            yield
        finally:
            ended.set()
            if renewing.is_alive():
                renewing.join()
            with contextlib.suppress(NodeError):  # unanswered, the lease lapses
                self._lease({}, lease.LEASE_SECONDS)
        self._check_lease()

    def _check_lease(self) -> None:
        if self._lapsed:
            raise NodeError(f"{self.name} lost touch with the replay and put its thresholds back, so AP would be wrong")

    def _lease(self, values: Mapping[str, Any], timeout: float = DISCOVERY_SECONDS) -> Any:
        changes = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        request, service = SetParametersAtomically.Request(parameters=changes), f"{self.name}/{lease.SERVICE}"
        return self._check_accepted(self.peer.call(SetParametersAtomically, service, request, timeout).result)

    def _check_accepted(self, result: Any) -> Any:
        if not result.successful:
            raise NodeError(f"{self.name} refused the replay's thresholds: {result.reason}")
        return result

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
