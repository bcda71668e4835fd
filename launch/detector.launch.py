"""Starts the detector node, and starts it again if it fails."""

from pathlib import Path

from ament_index_python.packages import get_package_share_path
from launch.actions import DeclareLaunchArgument, EmitEvent, GroupAction, OpaqueFunction
from launch.conditions import IfCondition
from launch.events import matches_action
from launch.events.process import ShutdownProcess
from launch_ros.actions import Node

from launch import LaunchDescription
from vrf_perception.ros.launch_arguments import OPTIONS, PARAMETERS, is_run_directly, node_parameters, refuse_unknown
from vrf_perception.ros.main import EXIT_BAD_CONFIGURATION

RESPAWN_DELAY = 1.0  # s


def parameter_file(name):
    """A file, or a preset by its name. launch_ros would skip a missing one and fly on the defaults."""
    presets = get_package_share_path("vrf_perception") / "config"
    for path in (Path(name).expanduser(), presets / name, presets / f"{name}.yaml"):
        if path.is_file():
            return str(path.resolve())
    known = ", ".join(sorted(path.stem for path in presets.glob("*.yaml")))
    raise FileNotFoundError(f"params_file {name!r} is neither a file nor one of the presets: {known}")


def start(context):
    given = context.launch_configurations
    refuse_unknown(__file__, given)
    files = [parameter_file(name.strip()) for name in given["params_file"].split(",") if name.strip()]
    exits = []

    def on_exit(event, context):
        """Settings refused at the first start are final. A later refusal may be a GPU that is not back yet."""
        exits.append(event.returncode)
        if exits != [EXIT_BAD_CONFIGURATION]:
            return None
        if is_run_directly(__file__):
            raise RuntimeError("the detector refused to start: see its message above")  # launch exits with 1
        # Included in a larger stack, which must keep running.
        return EmitEvent(event=ShutdownProcess(process_matcher=matches_action(event.action)))

    detector = Node(
        package="vrf_perception",
        executable="detector_node",
        name=given["node_name"],
        namespace=given["namespace"],
        parameters=[*files, node_parameters(given)],
        output="screen",
        respawn=IfCondition(given["respawn"]).evaluate(context),
        respawn_delay=RESPAWN_DELAY,
        on_exit=on_exit,
    )
    return [detector]


def generate_launch_description():
    arguments = {name: ("", text) for name, text in PARAMETERS.items()} | OPTIONS
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in arguments.items()
    ]
    # The group keeps these defaults, such as the empty namespace, from launch files that are included after this one.
    return LaunchDescription([GroupAction([*declared, OpaqueFunction(function=start)])])
