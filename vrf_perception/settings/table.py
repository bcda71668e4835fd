"""Every setting of the detector, the pipeline and the node, one row each.

A row becomes a node parameter, a launch argument and a line of docs/parameters.md (`make docs` rewrites that page).
A row of `DetectorSettings` also becomes an option of the `vrf` command and an argument of `Detector`.
"""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from vrf_perception.errors import ConfigError
from vrf_perception.settings.sources import sources
from vrf_perception.settings.validators import *

MODELS = ("vrf_detr", "mfa_yolo_n", "mfa_yolo_s", "mfa_yolo_m")
PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8")
BACKENDS = ("auto", "eager", "graph", "compiled", "tensorrt", "openvino", "onnxruntime")
MOUNT_REFERENCES = ("body", "horizon", "world")
DEFAULT_MODEL = "vrf_detr"
DEFAULT_RESOLUTION = 960
RESOLUTION_RANGE = (64, 4096)
MAX_TILED_RESOLUTION = 8192
MAX_DETECTIONS = 500
MAX_CANDIDATES = 4000  # boxes per canvas that enter NMS; MFA-YOLO gives each object several

_score = number(0, 1)
_topic = optional(ros_name)


# fmt: off
@dataclass(frozen=True)
class DetectorSettings(Validated):
    """Detector"""

    model: str | None = setting("auto", optional(one_of(*MODELS)),
        "The network. `auto` is that of `weights`, or else `vrf_detr`.", live=True)
    weights: str | None = setting("", optional(text),
        "A checkpoint, a detector's ONNX file, or `thermal`. Empty is the model's shipped weights.", live=True)
    resolution: int = setting(DEFAULT_RESOLUTION, whole(*RESOLUTION_RANGE),
        "The long side of the network's input, in pixels. More finds smaller objects and takes longer.", live=True)
    precision: str = setting("auto", one_of(*PRECISIONS),
        "The network's number format. `auto` is fp16 on a GPU or an Arm CPU, and bf16 on an x86 CPU that has it. "
        "`int8` runs on TensorRT, OpenVINO or ONNX Runtime.", live=True)
    device: str = setting("auto", text, "`auto`, `cpu`, `cuda` or `cuda:N`.", live=True)
    backend: str = setting("auto", one_of(*BACKENDS),
        "The inference runtime. `auto` is the fastest that needs no long compilation.", live=True)
    tiles: int = setting(1, whole(1, 6), "Tiles along the frame's long side. 1 is no tiling.", live=True)
    threshold: float | None = setting("auto", optional(_score),
        "The lowest score reported. `auto` is the checkpoint's own.", live=True)
    classes: tuple[str, ...] = setting("", several(text),
        "The names of the classes to report. Empty is all.", live=True)
    verify: bool | None = setting("auto", optional(flag),
        "Take a second look at people, by which they are told from rocks and shadows. `auto` is true only in "
        "`vrf survey`. The node verifies `tracks`, and turns tracking on.")

    @property
    def max_detections(self) -> int:
        return MAX_DETECTIONS * self.tiles**2


@dataclass(frozen=True)
class NodeSettings(Validated):
    """Cameras and messages"""

    cameras: tuple[str, ...] = setting("", several(ros_name),
        "Camera namespaces. Empty is one camera, in the node's namespace.")
    image_topic: str = setting("image_raw", ros_name,
        "The topic of images, H.264 or H.265, relative to each camera's namespace. With one camera it may be absolute.")
    source: tuple[str, ...] = setting("", sources,
        "A stream to read in place of `image_topic`: an RTSP, UDP or HTTP URL, a V4L2 device, a video file or a "
        "GStreamer pipeline. One per camera.")
    source_frame: str = setting("camera_optical_frame", text,
        "The `frame_id` of a stream's frames. With `cameras`, each camera's namespace goes before it.")
    rotation: tuple[int, ...] = setting(0, several(quarter_turn),
        "Clockwise degrees that turn a frame upright. One value, or one per camera.", live=True)
    hypothesis_threshold: float = setting(0.2, _score,
        "The lowest score at which an object's other classes are listed after its best. 0 lists all.", live=True)
    class_id_format: str = setting("name", one_of("name", "index"),
        "What `class_id` holds: the class's name, or its index as a decimal string, as in Isaac ROS.", live=True)
    frame_timeout: float = setting(2.0, number(0.1, 3600),
        "Seconds without a processed frame before diagnostics go to ERROR. "
        "If one frame takes five times as long, and at least 10 s, the node exits to be respawned.", live=True)
    autostart: bool = setting(True, flag, "Configure and activate at start, without a lifecycle manager.")


@dataclass(frozen=True)
class TrackingSettings(Validated):
    """Tracking"""

    tracking: bool = setting(False, flag, "Give objects identities, and publish `tracks`.")
    new_track_score: float | None = setting("auto", optional(_score),
        "The lowest score that starts a track. `auto` is `threshold`.", live=True)
    lost_track_seconds: float = setting(8.0, number(0, 600),
        "The longest time for which an unseen object keeps its identity.", live=True)
    coast_seconds: float = setting(0.5, number(0, 600),
        "How long a missed object is still reported, at its predicted place. 0 reports detected boxes only.", live=True)
    track_with_image: bool = setting(True, flag,
        "Use the picture as well as the boxes, to measure camera motion and to compare objects' colours.", live=True)


@dataclass(frozen=True)
class GeolocationSettings(Validated):
    """Geolocation"""

    geolocation: bool = setting(False, flag, "Place tracks on the ground, and publish `targets`. Turns tracking on.")
    autopilot: str = setting("ros", one_of("ros", "px4", "ardupilot"),
        "How `pose_topic` and `fix_topic` are read. `ros` is standard messages on the node's clock.")
    camera_fov: tuple[float | None, ...] = setting("", several(optional(number(1, 150))),
        "The horizontal field of view in degrees, in place of CameraInfo. Positions are then less certain. "
        "One value, or one per camera, with `auto` for a camera that has CameraInfo.")
    camera_calibration: tuple[str | None, ...] = setting("", several(optional(text)),
        "A YAML file from ROS's `camera_calibration`, in place of CameraInfo. One value, or one per camera, "
        "with `auto` for a camera that has CameraInfo.")
    stamp_offset: tuple[float | None, ...] = setting("auto", several(optional(number(-20, 20))),
        "Seconds from a frame's stamp to its exposure: -0.5 for a stream that is half a second late. It is measured "
        "in flight, so a number only saves the wait for that. One value, or one per camera.", live=True)
    camera_info_topic: str | None = setting("", _topic,
        "The CameraInfo topic. Empty is `camera_info` beside the image topic.")
    rectified: bool | None = setting("auto", optional(flag),
        "Whether frames are rectified, so that CameraInfo's `p` applies in place of `k` and `d`. "
        "`auto` is true for a topic named `image_rect*`.")
    pose_topic: str | None = setting("", _topic,
        "The vehicle's Odometry, PoseStamped or PoseWithCovarianceStamped. Empty takes the pose from TF.")
    attitude_topic: str | None = setting("", _topic,
        "An Imu whose orientation replaces that of `pose_topic`, for a source that puts old attitudes in its poses.")
    world_frame: str | None = setting("auto", optional(text),
        "The east-north-up frame of the targets. `auto` is the frame of `pose_topic`, or else `map`. "
        "A pose in another frame is transformed through TF. While TF lacks either frame, targets keep the pose's.")
    body_frame: str | None = setting("auto", optional(text),
        "The vehicle's TF frame. `auto` is the Odometry's child frame, else `base_link` in the node's namespace, "
        "else `base_link`.")
    pose_timeout: float = setting(0.25, number(0.001, 10),
        "The longest time in seconds between a frame and the nearest pose, gimbal attitude or moving transform.",
        live=True)
    camera_mount: tuple[float, ...] = setting("", several(number(-360, 360)),
        "x, y, z in metres and roll, pitch, yaw in degrees, for each camera. Pitch 90 looks straight down. "
        "Empty takes the mount from TF.")
    mount_reference: tuple[str, ...] = setting("body", several(one_of(*MOUNT_REFERENCES)),
        "What the mount's or the gimbal's attitude is relative to: `body` for a fixed camera, `horizon` for a gimbal "
        "that follows the heading, `world` for one that holds its own. One value, or one per camera.")
    gimbal_topic: str | None = setting("", _topic,
        "A QuaternionStamped or MAVROS's GimbalDeviceAttitudeStatus, in each camera's namespace. "
        "`camera_mount` is then optional, and gives the gimbal's place with pitch 0.")
    terrain: str | None = setting("", optional(text),
        "A GeoTIFF or an SRTM tile of the ground's heights, in any projection. It needs `fix_topic`.")
    ground_height: float | None = setting("auto", optional(number(-10_000, 10_000)),
        "The z of level ground in the world frame, in metres; with `terrain`, the ground's z at the frame's origin. "
        "`auto` starts from 0, and measures the ground by parallax.", live=True)
    range_topic: str | None = setting("", _topic, "A downward Range, which replaces `ground_height`.")
    fix_topic: str | None = setting("fix", _topic,
        "The vehicle's NavSatFix. Empty publishes no latitude and longitude.")
    min_depression: float = setting(10.0, number(1, 90),
        "An object is placed only if its ray points at least this many degrees below the horizon.")
    position_std: float = setting(0.5, number(0, 1000),
        "The standard deviation of the vehicle's position in metres, where its message states none.", live=True)
    tilt_std: float = setting(1.0, number(0, 90),
        "The standard deviation of its roll and pitch in degrees, where its message states none.", live=True)
    heading_std: float = setting(2.0, number(0, 180),
        "The standard deviation of its heading in degrees, where its message states none.", live=True)
    ground_std: float | None = setting("auto", optional(number(0, 1000)),
        "The standard deviation of the real ground about a given or ranged height, in metres. `auto` is 0.5. "
        "Setting it turns parallax off, so an `auto` `ground_height` stays at 0.", live=True)
    object_threshold: float | None = setting("auto", optional(_score),
        "The lowest score at which a merged object is listed. `auto` is half of `threshold`.", live=True)
    objects_file: str | None = setting("", optional(text),
        "A GeoJSON file in which the node keeps its objects. If it exists, its objects are loaded at start.")
# fmt: on


GROUPS = (DetectorSettings, NodeSettings, TrackingSettings, GeolocationSettings)


@dataclass(frozen=True)
class Settings(GeolocationSettings, TrackingSettings, NodeSettings, DetectorSettings):
    """All settings. To change some, make a new table with `dataclasses.replace`."""

    @property
    def tracks_objects(self) -> bool:
        return self.tracking or self.geolocation

    def lowest_object_score(self, detector_threshold: float) -> float:
        return detector_threshold / 2 if self.object_threshold is None else self.object_threshold

    def rotation_of(self, camera: int) -> int:
        return per_camera(self.rotation, camera)

    def mount_of(self, camera: int) -> tuple[tuple[float, ...], str]:
        """One camera's six numbers of `camera_mount`, which may be none, and what they are relative to."""
        return self.camera_mount[6 * camera : 6 * camera + 6], per_camera(self.mount_reference, camera)

    def check_together(self) -> None:
        """Refuses values that are each valid but contradict one another."""
        cameras = max(len(self.cameras), 1)
        for name in ("rotation", "mount_reference", "stamp_offset", "camera_fov", "camera_calibration"):
            if len(getattr(self, name)) not in (1, cameras) and (getattr(self, name) or ROWS[name].default != ""):
                raise ConfigError(f"{name} needs one value, or one for each of the {cameras} cameras")
        if len(self.source) not in (0, cameras):
            raise ConfigError(f"source needs one value for each of the {cameras} cameras, not {len(self.source)}")
        if cameras > 1 and self.image_topic[0] in "/~":
            raise ConfigError(f"with several cameras image_topic must be relative, not {self.image_topic}")
        if self.objects_file and not self.geolocation:
            raise ConfigError("objects_file needs geolocation")
        if len(self.camera_mount) not in (0, 6 * cameras):
            raise ConfigError(f"camera_mount needs {6 * cameras} numbers: x, y, z, roll, pitch, yaw for each camera")
        for camera in range(cameras if self.geolocation else 0):
            self._check_mount(*self.mount_of(camera), self.rotation_of(camera))

    def _check_mount(self, mount: tuple[float, ...], reference: str, rotation: int) -> None:
        roll, pitch = mount[3:5] or (0, 0)
        if self.gimbal_topic and pitch:
            raise ConfigError("camera_mount's pitch must be 0 with gimbal_topic, since the gimbal reports the pitch")
        if not self.gimbal_topic and not mount and reference != "body":
            raise ConfigError(f"mount_reference {reference} needs camera_mount or gimbal_topic: TF is on the body")
        # A camera that looks straight down has no upright, so any rotation suits it.
        mismatch = abs(pitch) < 80 and abs((roll - rotation + 180) % 360 - 180) > 45
        if mount and not self.gimbal_topic and rotation and mismatch:
            raise ConfigError(f"rotation says the camera is rolled by {rotation}°, but camera_mount says {roll:g}°")


def per_camera(values: tuple[Any, ...], camera: int) -> Any:
    """One camera's entry of a setting that has one value, or one per camera. None if the setting is empty."""
    return values[camera % len(values)] if values else None


class Row(NamedTuple):
    """One setting. Its `default` is as a user would type it, such as `auto`."""

    name: str
    default: Any
    validator: Validator
    description: str
    live: bool

    def parse(self, value: Any) -> Any:
        return self.validator.parse(self.name, value)

    @property
    def help(self) -> str:
        """The description as plain text, with the accepted values and the default."""
        default = f"default: {str(self.default).lower()}" if self.default != "" else ""
        details = "; ".join(filter(None, (self.validator.allowed, default)))
        return self.description.replace("`", "") + (f" ({details})" if details else "")


def rows(group: type[Validated] = Settings) -> dict[str, Row]:
    return {field.name: Row(field.name, field.default, **field.metadata) for field in fields(group)}


ROWS = rows()
