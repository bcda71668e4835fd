"""What the node publishes, and how its parameters change."""

import threading

import blob_node
import pytest
from blob_node import CLASSES, FINISH_BUILD, SLOW_TO_BUILD, picture
from diagnostic_msgs.msg import DiagnosticStatus
from node_probes import latched, parameter, status
from rcl_interfaces.srv import DescribeParameters, GetParameters
from rclpy.qos import ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray, LabelInfo, VisionInfo

from vrf_perception.media.encodings import FrameDecoder
from vrf_perception.ros.client import running_node
from vrf_perception.ros.messages import make_header
from vrf_perception.settings import ROWS

FRAME = picture((10, 20, 50, 40, (102, 0, 255)), (70, 60, 100, 70, (0, 153, 0)))  # red or maybe blue; green


@pytest.fixture(scope="module")
def running():
    with running_node({"treshold": 0.1}, command=blob_node.COMMAND) as camera:
        yield camera


@pytest.fixture
def camera(running):
    yield running
    defaults = {name: setting.default for name, setting in ROWS.items() if setting.live}
    assert running.peer.set_parameters(defaults).successful


@pytest.fixture
def publish(camera):
    """Sends a frame and returns its Detection2DArray, as rclpy reads it."""
    arrays = []
    subscription = camera.listen(Detection2DArray, "detections", lambda message: arrays.append(message))

    def publish(*frame):
        camera.detect(*frame)
        camera.peer.wait_for(lambda: arrays, "the detections")
        return arrays.pop()

    yield publish
    camera.peer.destroy(camera.peer.node.destroy_subscription, subscription)


def hypotheses(array):
    return [[(r.hypothesis.class_id, round(r.hypothesis.score, 2)) for r in one.results] for one in array.detections]


def test_an_empty_frame_is_answered_too_with_its_own_header(publish):
    array = publish(picture(), 1234567890123, "left_optical")
    assert array == Detection2DArray(header=make_header(1234567890123, "left_optical"))


def test_likely_second_classes_follow_the_best(camera, publish):
    assert hypotheses(publish(FRAME)) == [[("red", 1.0), ("blue", 0.4)], [("green", 0.6)]]
    camera.peer.set_parameters({"hypothesis_threshold": 0, "class_id_format": "index"})
    assert hypotheses(publish(FRAME))[0] == [("2", 1.0), ("0", 0.4), ("1", 0.0)]


@pytest.mark.parametrize(
    ("change", "classes"),
    [({"threshold": 1}, [2]), ({"threshold": "0.7"}, [2]), ({"classes": ["green"]}, [1]), ({"classes": "red"}, [2])],
)
def test_the_threshold_and_the_class_filter_change_live(camera, change, classes):
    assert camera.peer.set_parameters(change).successful
    assert camera.detect(FRAME).detections.class_id.tolist() == classes


@pytest.mark.parametrize(
    "change",
    [
        {"model": "yolo"},
        {"resolution": 5},
        {"weights": "missing"},
        {"classes": "boat"},
        {"rotation": 45},
        {"rotation": [0, 90]},
        {"cameras": "other"},
    ],
    ids=str,
)
def test_a_refused_change_leaves_the_node_as_it_was(camera, change):
    result = camera.peer.set_parameters({"threshold": 0.9} | change)
    assert not result.successful and result.reason
    assert all(parameter(camera.peer, name) == ROWS[name].default for name in ("threshold", *change))
    assert len(camera.detect(FRAME).detections) == 2


def test_frames_are_answered_while_another_model_is_built(camera):
    before = latched(camera.peer, VisionInfo, "vision_info")
    change = threading.Thread(target=camera.peer.set_parameters, args=[{"resolution": SLOW_TO_BUILD}])
    change.start()
    camera.peer.wait_for(lambda: "building" in camera.peer.process.output, "the build to start")
    assert [len(camera.detect(FRAME).detections) for _ in range(3)] == [2] * 3 and change.is_alive()
    camera.detect(picture(order=FINISH_BUILD))
    change.join()
    after = latched(camera.peer, VisionInfo, "vision_info")
    assert str(SLOW_TO_BUILD) in after.method and after.database_version > before.database_version


def test_a_late_subscriber_learns_the_classes_and_the_threshold(camera):
    camera.peer.set_parameters({"threshold": 0.25})
    labels = latched(camera.peer, LabelInfo, "label_info")
    assert [(one.class_id, one.class_name) for one in labels.class_map] == list(enumerate(CLASSES))
    assert labels.threshold == 0.25


def test_the_debug_image_is_the_frame_with_boxes_and_its_header(camera):
    images = []
    subscription = camera.listen(Image, "debug_image", lambda message: images.append(message))
    camera.detect(FRAME, 77, "down")
    drawn = camera.peer.wait_for(lambda: images, "the debug image")[0]
    camera.peer.destroy(camera.peer.node.destroy_subscription, subscription)
    assert drawn.header == make_header(77, "down")
    assert 0 < (FrameDecoder().decode(drawn) != FRAME).mean() < 0.5


def test_diagnostics_and_timing_give_rates_drops_age_and_stage_times(camera):
    camera.peer.set_parameters({"frame_timeout": 60})
    timing = [camera.detect(FRAME) for _ in range(3)][-1].timing
    assert timing.detections == 2 and timing.stage_names == ["batch_size"]
    assert timing.latency_ms == pytest.approx(timing.wait_ms + timing.decode_ms + timing.detect_ms + timing.publish_ms)
    assert timing.age_ms > timing.latency_ms > 0
    report, values = status(camera.peer, "/image_raw", lambda _, values: "age_ms_p99" in values)
    assert report.level == DiagnosticStatus.OK and float(values["output_rate_hz"]) > 0
    assert {"input_rate_hz", "dropped", "detect_ms_p50", "detector_batch_size_ms_p50"} <= values.keys()


def test_parameters_have_descriptions_and_ranges_and_a_typo_is_pointed_out(camera):
    request = DescribeParameters.Request(names=list(ROWS))
    response = camera.peer.call(DescribeParameters, "/detector/describe_parameters", request)
    described = {descriptor.name: descriptor for descriptor in response.descriptors}
    assert {name: descriptor.description for name, descriptor in described.items()} == {
        name: row.help for name, row in ROWS.items()
    }
    assert described["resolution"].integer_range[0].to_value == 4096
    assert described["threshold"].floating_point_range[0].to_value == 1.0
    assert "unknown parameter treshold: did you mean threshold?" in camera.peer.process.output


def test_under_simulated_time_the_node_works_before_the_clock_starts_and_ages_frames_by_it():
    with running_node({"use_sim_time": True}, command=blob_node.COMMAND) as camera:
        assert len(camera.detect(FRAME, 10**9).detections) == 2
        assert status(camera.peer, "/image_raw")[1]["processed"] == "1"
        clock = camera.peer.node.create_publisher(Clock, "/clock", 1)

        def age_is_simulated():
            clock.publish(Clock(clock=make_header(1_250_000_000, "").stamp))
            return camera.detect(FRAME, 10**9).timing.age_ms == 250

        assert camera.peer.wait_for(age_is_simulated, "an age of 250 ms", 60)


def test_standard_qos_overrides_apply_to_outputs_and_to_the_camera():
    overrides = {
        "qos_overrides./detections.publisher.durability": "transient_local",
        "qos_overrides./image_raw.subscription.reliability": "best_effort",
    }
    with running_node(overrides, command=blob_node.COMMAND) as camera:
        node = camera.peer.node
        (listening,) = camera.peer.wait_for(lambda: node.get_subscriptions_info_by_topic("/image_raw"), "the node")
        assert listening.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
        camera.connect(reliable=False)
        camera.peer.wait_for(lambda: camera.send(FRAME) or camera.receive(1), "an answer")
        assert len(latched(camera.peer, Detection2DArray, "detections").detections) == 2
        assert "unknown parameter" not in camera.peer.process.output


def test_a_fault_in_tracking_is_reported_once_and_detections_go_on():
    command = blob_node.command_with("import vrf_perception; del vrf_perception.Tracker.update")
    with running_node({"tracking": True}, command=command) as camera:
        camera.connect()
        camera.peer.node.create_timer(0.2, lambda: camera.send(FRAME))
        assert [len(camera.receive().detections) for _ in range(3)] == [2] * 3
        assert status(camera.peer, "/image_raw tracking", lambda one, _: "AttributeError" in one.message)
        assert camera.peer.process.output.count("tracking failed") == 1


def test_a_frame_that_reaches_the_limit_of_objects_is_reported(camera):
    crowd = [(x, y, x + 3, y + 2, (0, 0, 255)) for x in range(2, 152, 5) for y in range(2, 102, 5)]
    camera.peer.set_parameters({"frame_timeout": 60})
    camera.detect(picture(*crowd))
    assert status(camera.peer, "/image_raw", lambda one, _: "limit of 500 objects" in one.message)[0].level == b"\x01"


@pytest.mark.parametrize(("key", "warned"), [("detector", True), ("/uav1/detector", False), ("/**/detector", False)])
def test_a_parameter_file_whose_key_lacks_the_namespace_is_pointed_out(tmp_path, key, warned):
    (tmp_path / "mine.yaml").write_text(
        f"{key}:\n  ros__parameters:\n    tiles: 2\nmavros:\n  ros__parameters: {{a: 1}}\n"
    )
    arguments = ["-r", "__ns:=/uav1", "--params-file", str(tmp_path / "mine.yaml")]
    with running_node(arguments=arguments, command=blob_node.COMMAND) as camera:
        request = GetParameters.Request(names=["tiles"])
        (tiles,) = camera.peer.call(GetParameters, "/uav1/detector/get_parameters", request).values
        assert (tiles.integer_value == 1) == ("was not applied" in camera.peer.process.output) == warned
