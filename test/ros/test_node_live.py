"""live_tracks through the real node. Each frame is sent once the one before has its message, so no test is timed."""

import contextlib
import itertools
import time

import blob_node
import numpy as np
import pytest
from blob_node import HANG, SLOW
from cameras import HOST, Camera, free_port
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node_probes import PATIENCE
from scenes import driving
from vision_msgs.msg import Detection2DArray
from visualization_msgs.msg import ImageMarker

from vrf_perception.messages.reading import parse_boxes, stamp_of
from vrf_perception.ros.client import CameraClient
from vrf_perception.ros.messages import image_message, make_header
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess

# The node prints a line for each frame that it decodes.
COUNTING = blob_node.command_with(
    "import os; from vrf_perception.media.encodings import FrameDecoder as D; decode = D.decode;"
    "D.decode = lambda self, m: os.write(1, f'decoded {m.header.frame_id}.\\n'.encode()) and decode(self, m)"
)


class Viewer:
    def __init__(self, peer, namespace="", subscribe=True):
        self.camera, self.live, self.tracks = CameraClient(peer, namespace), [], []
        self._numbers = itertools.count()
        self.camera.listen(Detection2DArray, "tracks", lambda data: self.tracks.append(data), raw=True)
        if subscribe:
            self.subscription = self.camera.listen(Detection2DArray, "live_tracks", lambda m: self.live.append(m), True)

    def send(self, bgr, stamp_ns=None):
        """Each frame has a frame_id of its own, which is returned."""
        number = next(self._numbers)
        header = make_header((100 + number) * 40_000_000 if stamp_ns is None else stamp_ns, f"frame{number}")
        self.camera.send(image_message(bgr, header))
        return header.frame_id

    def show(self, bgr, stamp_ns=None):
        """Sends a frame, and gives its live tracks."""
        name = self.send(bgr, stamp_ns).encode() + b"\0"
        self.camera.peer.wait_for(lambda: self.live and name in self.live[-1], "a frame's live tracks", PATIENCE)
        assert stamp_ns in (None, stamp_of(self.live[-1]))
        return parse_boxes(self.live[-1])


@contextlib.contextmanager
def node(**parameters):
    with NodeProcess({"frame_timeout": 60.0} | parameters, command=COUNTING) as process, Peer(process) as peer:
        yield peer
        assert "Traceback" not in process.output


@pytest.fixture(scope="module")
def cameras():
    with node(tracking=True, cameras="a,b,c,d,e", rotation="0,180,0,0,0") as peer:
        yield peer


def test_every_frame_of_two_cameras_gets_its_tracks_where_they_are_now_and_is_decoded_once(cameras):
    viewers, overlays, printed = (Viewer(cameras, "a"), Viewer(cameras, "b")), [], len(cameras.process.output)
    viewers[0].camera.listen(ImageMarker, "overlay", lambda message: overlays.append(message))
    identities = [set(), set()]
    for step in range(30):
        for index, viewer in enumerate(viewers):
            bgr, box = driving(step if index else 29 - step, SLOW)
            bgr[-1, -1] = SLOW  # the first pixel of a frame that is upside down
            boxes = viewer.show(bgr)
            assert boxes.xyxy == pytest.approx(np.array([box]), abs=2)
            identities[index].update(boxes.ids)
    cameras.wait_for(lambda: len(overlays) == 30, "the overlays", PATIENCE)
    assert all(len(viewer.live) == 30 and 0 < len(viewer.tracks) < 20 for viewer in viewers)
    assert identities == [{parse_boxes(viewer.tracks[0]).ids[0]} for viewer in viewers]
    assert overlays[-1].points[0].x == pytest.approx(parse_boxes(viewers[0].live[-1]).xyxy[0, 0], abs=0.01)
    assert cameras.process.output[printed:].count("decoded") == 60


def test_any_stamps_a_bad_frame_and_a_change_of_size_do_no_harm(cameras):
    viewer = Viewer(cameras, "c")
    for step, stamp_ns in enumerate([0, 0, 0, 5 * 10**9, 5 * 10**9 - 1, 10**18, 7, 7]):
        bgr, box = driving(step, SLOW)
        assert viewer.show(bgr, stamp_ns).xyxy == pytest.approx(np.array([box]), abs=2)
    viewer.send(np.zeros((8, 9000, 3), np.uint8))
    bgr, box = driving(8)
    assert viewer.show(bgr[:200]).xyxy == pytest.approx(np.array([box]), abs=2)
    assert len(viewer.live) == 9


def test_a_frame_that_the_flow_cannot_reach_gets_its_own_tracks_if_the_detector_keeps_up(cameras):
    viewer = Viewer(cameras, "d")
    for count, corner in enumerate((10, 110, 10), 1):
        box = (corner, corner, corner + 30, corner + 20)
        boxes = viewer.show(blob_node.picture((*box, (0, 0, 255)), size=(320, 240)), count * 20 * 10**9)
        assert viewer.camera.receive().detections.xyxy.tolist() == [list(box)]
        cameras.wait_for(lambda count=count: len(viewer.tracks) == count, "tracks", PATIENCE)
        assert boxes.ids == parse_boxes(viewer.tracks[-1]).ids


def test_once_nobody_subscribes_only_the_detectors_frames_are_decoded(cameras):
    viewer = Viewer(cameras, "e")
    viewer.show(driving(0)[0])
    viewer.camera.receive()
    cameras.destroy(cameras.node.destroy_subscription, viewer.subscription)
    viewer.camera.connect()  # once the node has seen a new camera, it has seen the subscription go
    printed, answered = len(cameras.process.output), 1
    for step in range(20):
        last = viewer.send(driving(step, SLOW)[0])
        time.sleep(0.01)
    while viewer.camera.receive().timing.header.frame_id != last:
        answered += 1
    assert cameras.process.output[printed:].count("decoded") <= 2 * answered < 20  # a late network chooses again


def test_the_frames_of_a_stream_get_live_tracks():
    port = free_port()
    with Camera(port), node(source=f"udp://{HOST}:{port}") as peer:
        viewer = Viewer(peer)
        peer.wait_for(lambda: sum(len(parse_boxes(data).ids) > 0 for data in viewer.live) > 5, "boxes", PATIENCE)
    stamps = list(map(stamp_of, viewer.live))
    assert stamps == sorted(set(stamps))


def test_without_tracking_it_carries_detections_stops_while_inactive_and_does_not_hide_a_hung_detector():
    def change(transition):
        request = ChangeState.Request(transition=Transition(id=transition))
        assert peer.call(ChangeState, "/detector/change_state", request).success

    with node(frame_timeout=0.5) as peer:
        viewer = Viewer(peer)
        assert viewer.show(driving(0)[0]).ids == [""]
        change(Transition.TRANSITION_DEACTIVATE)
        viewer.send(driving(1)[0])
        change(Transition.TRANSITION_ACTIVATE)
        viewer.camera.connect()
        viewer.show(driving(2)[0])
        assert len(viewer.live) == 2
        viewer.send(driving(3, HANG)[0])
        peer.wait_for(lambda: "hanging" in peer.process.output, "the detector to hang", PATIENCE)
        time.sleep(0.6)
        for step in (4, 5, 6):  # a frame is decoded only after the one before has had its message
            last = viewer.send(driving(step)[0])
            peer.wait_for(lambda last=last: f"decoded {last}." in peer.process.output, "the frame", PATIENCE)
        assert not any(b"frame4" in data or b"frame5" in data for data in viewer.live)
        peer.process.process.kill()
