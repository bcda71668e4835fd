"""Starts the detector, plays a bag to it with `ros2 bag play`, prints the score and stops."""

from ament_index_python.packages import get_package_prefix, get_package_share_path
from launch.actions import DeclareLaunchArgument, ExecuteProcess, IncludeLaunchDescription, OpaqueFunction, Shutdown
from launch.launch_description_sources import PythonLaunchDescriptionSource

from launch import LaunchDescription
from vrf_perception.ros.launch_arguments import refuse_unknown

# The arguments of detector.launch.py apply too.
OPTIONS = {
    "rate": ("--rate", "A multiple of the bag's pace"),
    "bag_topic": ("--image-topic", "The bag's camera, if it has several"),
    "map": ("--map", "MODEL_CLASS=DATA_CLASS pairs, separated by commas"),
    "html": ("--html", "Where to write the report"),
}


def finish(event, context):
    """A launch exits with 0 whatever its processes do, unless an action raises."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError("the replay failed: its message is above")
    return Shutdown(reason="the replay has ended")


def check(context):
    refuse_unknown(__file__, context.launch_configurations, own=["bag", *OPTIONS])


def score(context):
    given = context.launch_configurations
    command = [f"{get_package_prefix('vrf_perception')}/lib/vrf_perception/vrf", "replay", "--ros2-bag-play"]
    command += [f"{option}={given[name]}" for name, (option, _) in OPTIONS.items() if given[name]]
    command += [f"--attach={given.get('namespace', '')}", "--", given["bag"]]
    return [ExecuteProcess(cmd=command, name="replay", output="screen", on_exit=finish)]


def generate_launch_description():
    detector = get_package_share_path("vrf_perception") / "launch" / "detector.launch.py"
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="A rosbag2 folder, such as `vrf bag` writes"),
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, (_, text) in OPTIONS.items()),
            DeclareLaunchArgument("tracking", default_value="true", description="Publish tracks, and score them"),
            DeclareLaunchArgument("respawn", default_value="false", description="Start the node again if it fails"),
            OpaqueFunction(function=check),
            IncludeLaunchDescription(PythonLaunchDescriptionSource(str(detector))),
            OpaqueFunction(function=score),
        ]
    )
