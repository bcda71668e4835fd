"""The parameters of tracking and geolocation."""

from collections.abc import Mapping
from typing import Any

from vrf_perception.errors import ConfigError
from vrf_perception.ros.setting import Setting, flag, number, one_of, optional, several, text

_name = optional(text)

# fmt: off
PARAMETERS = (
    Setting("tracking", False, flag, "Publish tracks"),
    Setting("new_track_score", "auto", optional(number),
            "The lowest score that starts a track; auto is the threshold", (0.0, 1.0), True),
    Setting("lost_track_seconds", 8.0, number, "How long an unseen object keeps its identity", (0.0, 600.0), True),
    Setting("coast_seconds", 0.5, number,
            "How long a missed object is still published, at its predicted place", (0.0, 600.0), True),
    Setting("track_with_image", True, flag, "Measure camera motion in the picture as well as in the boxes", live=True),
    Setting("geolocation", False, flag, "Publish targets on the ground; turns tracking on"),
    Setting("camera_info_topic", "", _name, "CameraInfo; empty is camera_info beside the image topic"),
    Setting("rectified", "auto", optional(flag), "Whether frames are rectified; auto if the topic is image_rect*"),
    Setting("pose_topic", "", _name, "The vehicle's Odometry, PoseStamped or PoseWithCovarianceStamped; empty uses TF"),
    Setting("world_frame", "map", text, "The east-north-up frame in which TF is asked for the vehicle's pose"),
    Setting("body_frame", "auto", _name, "The vehicle's TF frame; auto is the Odometry's child, or base_link"),
    Setting("pose_timeout", 0.25, number,
            "Seconds between a frame and the nearest pose beyond which the pose is stale", (0.001, 10.0), True),
    Setting("camera_mount", "", several(number),
            "x, y, z in metres and roll, pitch, yaw in degrees, for each camera; pitch 90 looks down; empty uses TF"),
    Setting("mount_reference", "body", several(one_of(("body", "horizon", "world"))),
            "What the mount's or gimbal's attitude is relative to: body, horizon or world; one value, or one a camera"),
    Setting("gimbal_topic", "", _name,
            "QuaternionStamped or MAVROS's GimbalDeviceAttitudeStatus, in each camera's namespace"),
    Setting("ground_height", 0.0, number, "The ground's z in the world frame", (-1e4, 1e4), True),
    Setting("range_topic", "", _name, "A downward Range, which replaces ground_height"),
    Setting("fix_topic", "fix", _name, "The vehicle's NavSatFix, for latitude and longitude"),
    Setting("min_depression", 10.0, number, "Degrees below the horizon that a ray must point", (1.0, 90.0)),
    Setting("position_std", 0.5, number, "Metres of error in a pose that states no covariance", (0.0, 1000.0), True),
    Setting("tilt_std", 1.0, number, "Degrees of error in its roll and pitch", (0.0, 90.0), True),
    Setting("heading_std", 2.0, number, "Degrees of error in its heading", (0.0, 180.0), True),
    Setting("ground_std", 0.5, number, "Metres by which the ground may differ from the plane", (0.0, 1000.0), True),
)
# fmt: on


def mount_of(values: Mapping[str, Any], camera: int) -> tuple[tuple[float, ...], str]:
    """One camera's six mount numbers, or none if it has no `camera_mount`, and their reference."""
    cameras, numbers, references = max(len(values["cameras"]), 1), values["camera_mount"], values["mount_reference"]
    if len(numbers) not in (0, 6 * cameras) or any(abs(each) > 360 for each in numbers):
        raise ConfigError(
            f"camera_mount needs {6 * cameras} numbers (x, y, z, roll, pitch, yaw for each camera), not {list(numbers)}"
        )
    if len(references) not in (1, cameras):
        raise ConfigError(f"mount_reference needs one value, or one for each of the {cameras} cameras")
    reference = references[camera % len(references)]
    if reference != "body" and not numbers and not values["gimbal_topic"]:
        raise ConfigError(f"mount_reference {reference} needs camera_mount or gimbal_topic: TF is always on the body")
    mount = numbers[6 * camera : 6 * camera + 6]
    if values["gimbal_topic"] and any(mount[4:5]):
        raise ConfigError("camera_mount's pitch must be 0 with gimbal_topic, since the gimbal reports the pitch")
    if mount and not values["gimbal_topic"]:
        rotation, (roll, pitch) = values["rotation"][camera % len(values["rotation"])], mount[3:5]
        if rotation and abs(pitch) < 80 and abs((roll - rotation + 180) % 360 - 180) > 45:
            raise ConfigError(
                f"rotation {rotation} is a camera rolled by {rotation}°, but camera_mount's roll is {roll:g}"
            )
    return mount, reference
