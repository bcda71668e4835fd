"""Places tracked objects on the ground. Axes follow REP 103: the world is east, north, up; a body is forward, left, up;
an optical frame is right, down, forward. Lengths are metres."""

from vrf_perception.geo.camera import Camera
from vrf_perception.geo.geodesy import Anchor
from vrf_perception.geo.ground import Ground
from vrf_perception.geo.locator import Locator, Targets
from vrf_perception.geo.objects import ObjectMap, Objects
from vrf_perception.geo.pose import CannotLocate, Pose
from vrf_perception.geo.rig import CameraRig, Viewpoint, camera_pose
from vrf_perception.geo.terrain import Terrain
from vrf_perception.geo.vehicle import Vehicle
