"""The node under a lifecycle manager."""

import gc
import threading
import weakref

import blob_node
import psutil
import rclpy
from blob_node import picture
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node_probes import PATIENCE, status
from rclpy.lifecycle import TransitionCallbackReturn
from rclpy.parameter import Parameter

from vrf_perception import Detector
from vrf_perception.ros import transport
from vrf_perception.ros.client import running_node
from vrf_perception.ros.node.lifecycle import DetectorNode

FRAME = picture((10, 20, 50, 40, (0, 0, 255)))


def test_a_managed_node_answers_only_while_active_and_survives_refused_transitions():
    with running_node({"autostart": False, "weights": "missing"}, command=blob_node.COMMAND) as camera:

        def change(name):
            request = ChangeState.Request(transition=Transition(id=getattr(Transition, f"TRANSITION_{name}")))
            return camera.peer.call(ChangeState, "/detector/change_state", request, PATIENCE).success

        assert not change("CONFIGURE")
        assert camera.peer.set_parameters({"weights": "", "image_topic": "/image_raw"}).successful
        assert not change("ACTIVATE")
        for _ in range(2):
            assert change("CONFIGURE") and change("ACTIVATE")
            camera.connect()
            assert len(camera.detect(FRAME).detections) == 1
            assert change("DEACTIVATE")
            camera.send(FRAME)
            assert status(camera.peer, "model", lambda one, _: one.message == "not active")
            assert camera.receive(0) is None
            assert change("CLEANUP")


def test_100_rounds_of_the_lifecycle_leak_no_thread_and_no_model(one_thread):
    detectors = []

    def make_detector(**arguments):
        detector = Detector(**arguments)
        detectors.append(weakref.ref(detector))
        return detector

    def census():
        entities = [*node.publishers, *node.subscriptions, *node.timers]
        return threading.active_count(), psutil.Process().num_threads(), len(entities)

    small = {"model": "mfa_yolo_n", "resolution": 64, "backend": "eager", "precision": "fp32", "tracking": True}
    context = rclpy.Context()
    with transport.private_domain() as domain, transport.environment(transport.loopback_environment(domain)):
        context.init(args=[])
        overrides = [Parameter(name, value=value) for name, value in small.items()]
        node = DetectorNode(make_detector, context=context, parameter_overrides=overrides)
        gc.freeze()  # or each cleanup's collection walks the whole test session
        try:
            counts = []
            for _ in range(100):
                for step in (
                    node.trigger_configure,
                    node.trigger_activate,
                    node.trigger_deactivate,
                    node.trigger_cleanup,
                ):
                    assert step() == TransitionCallbackReturn.SUCCESS
                assert detectors[-1]() is None
                counts.append(census())
        finally:
            gc.unfreeze()
            node.destroy_node()
            context.shutdown()
    assert len(detectors) == 100
    assert all(last <= first for last, first in zip(counts[-1], counts[0], strict=True))
