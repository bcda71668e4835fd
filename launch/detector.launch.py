"""Starts the detector node, and starts it again if it fails."""

import contextlib
import sys
from pathlib import Path

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, EmitEvent, OpaqueFunction
from launch.conditions import IfCondition
from launch.events import matches_action
from launch.events.process import ShutdownProcess
from launch_ros.actions import Node

from launch import LaunchDescription

# An argument that is not given leaves its parameter to params_file, or to the node's default.
PARAMETERS = {
    "model": "vrf_detr, mfa_yolo_n, mfa_yolo_s or mfa_yolo_m",
    "weights": "A checkpoint to use in place of the shipped one",
    "resolution": "The network's long side in pixels",
    "precision": "auto, fp32, fp16 or bf16",
    "device": "auto, cpu, cuda or cuda:N",
    "backend": "auto, eager, graph, compiled, openvino or onnxruntime",
    "threshold": "The lowest score published",
    "classes": "The classes to publish, separated by commas",
    "class_id_format": "name or index",
    "tiles": "Tiles along the frame's long side",
    "image_topic": "The Image or CompressedImage topic",
    "cameras": "Camera namespaces, separated by commas",
    "rotation": "Clockwise degrees that turn a frame upright",
    "tracking": "Publish tracks",
    "geolocation": "Publish where targets are on the ground",
    "pose_topic": "The vehicle's Odometry or PoseStamped topic, for geolocation",
    "camera_mount": "How the camera is mounted on the vehicle, for geolocation",
    "autostart": "Configure and activate without a lifecycle manager",
    "use_sim_time": "Follow /clock",
}
EXIT_BAD_CONFIGURATION = 2
RESPAWN_DELAY = 1.0


def parameter_file(name):
    """A file, or a preset by its name. launch_ros would skip a missing one and fly on the defaults."""
    presets = get_package_share_path("vrf_perception") / "config"
    for path in (Path(name).expanduser(), presets / name, presets / f"{name}.yaml"):
        if path.is_file():
            return str(path.resolve())
    known = ", ".join(sorted(path.stem for path in presets.glob("*.yaml")))
    raise FileNotFoundError(f"params_file {name!r} is neither a file nor one of the presets: {known}")


def typed(text):
    """A number or a truth value as such. The rest stays text: the node reads lists that ROS refuses, as [0, 0.5]."""
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def start(context):
    given = context.launch_configurations
    files = [parameter_file(name.strip()) for name in given["params_file"].split(",") if name.strip()]
    exits = []

    def on_exit(event, context):
        """Bad settings at the first start stay bad. Later they may be a GPU that has not come back yet."""
        exits.append(event.returncode)
        if exits != [EXIT_BAD_CONFIGURATION]:
            return None
        if any(Path(word).name == Path(__file__).name for word in sys.argv):
            raise RuntimeError("the detector refused to start: see its message above")  # launch exits with 1
        # Included in a larger stack, which must keep running.
        return EmitEvent(event=ShutdownProcess(process_matcher=matches_action(event.action)))

    detector = Node(
        package="vrf_perception",
        executable="detector_node",
        name=given["node_name"],
        namespace=given["namespace"],
        parameters=[*files, {name: typed(given[name]) for name in PARAMETERS if given[name]}],
        output="screen",
        respawn=IfCondition(given["respawn"]).evaluate(context),
        respawn_delay=RESPAWN_DELAY,
        on_exit=on_exit,
    )
    return [detector]


def generate_launch_description():
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in PARAMETERS.items()),
            DeclareLaunchArgument("params_file", default_value="", description="Files or presets, separated by commas"),
            DeclareLaunchArgument("namespace", default_value="", description="The node's namespace"),
            DeclareLaunchArgument("node_name", default_value="detector", description="The node's name"),
            DeclareLaunchArgument("respawn", default_value="true", description="Start the node again if it fails"),
            OpaqueFunction(function=start),
        ]
    )
