"""Targets for RViz."""

from collections.abc import Sequence

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Pose, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from vrf_perception.geo import Targets
from vrf_perception.media.drawing import class_colour, short_id

LABELS = 30  # each costs a marker, so only the best targets get one
LIFETIME = Duration(sec=2)
WHITE = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)


def target_markers(header: Header, targets: Targets, class_names: Sequence[str]) -> MarkerArray:
    """A ball for each target, a line to where it will be in a second, and labels. They replace the previous ones."""

    def marker(namespace: str, number: int, kind: int, size: float, **fields: object) -> Marker:
        scale = Vector3(x=size, y=size, z=size)
        return Marker(header=header, ns=namespace, id=number, type=kind, scale=scale, lifetime=LIFETIME, **fields)

    tracks, middles = targets.tracks, targets.positions + targets.sizes * (0, 0, 0.5)
    class_id, markers = tracks.class_id, [Marker(header=header, action=Marker.DELETEALL)]
    for index in np.unique(class_id).tolist():
        blue, green, red = (channel / 255 for channel in class_colour(index))
        colour, points = ColorRGBA(r=red, g=green, b=blue, a=1.0), _points(middles[class_id == index])
        markers.append(marker("targets", index, Marker.SPHERE_LIST, 1.5, color=colour, points=points))
    if len(targets) and tracks.track_id is not None:
        ends = _points(np.hstack([middles, middles + targets.velocities]).reshape(-1, 3))
        markers.append(marker("velocities", 0, Marker.LINE_LIST, 0.2, color=WHITE, points=ends))
        best = np.argsort(-tracks.confidence)[:LABELS]
        for number, (row, above) in enumerate(zip(best, _points(middles[best] + (0, 0, 2)), strict=True)):
            text, pose = f"{class_names[class_id[row]]}#{short_id(tracks.track_id[row])}", Pose(position=above)
            markers.append(marker("labels", number, Marker.TEXT_VIEW_FACING, 1.2, color=WHITE, pose=pose, text=text))
    return MarkerArray(markers=markers)


def _points(positions: np.ndarray) -> list[Point]:
    return [Point(x=x, y=y, z=z) for x, y, z in positions.tolist()]
