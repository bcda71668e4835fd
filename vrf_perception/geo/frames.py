"""A tree of coordinate frames, as TF broadcasts it."""

from collections.abc import Sequence

from vrf_perception.geo.history import PoseHistory, is_pose
from vrf_perception.geo.pose import CannotLocate, Pose

MAX_FRAMES = 1000  # bounds memory where a detector of tags publishes a frame for each


class FrameTree:
    """Any two connected frames can be related, whichever is nearer the root."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, Pose | PoseHistory]] = {}  # by child, the least recently heard first

    def add(
        self, parent: str, child: str, stamp: float | None, position: Sequence[float], xyzw: Sequence[float]
    ) -> None:
        """Records the child's pose in its parent. A `stamp` of None holds for all time."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        if parent == child or not is_pose(position, xyzw):
            return
        known_parent, link = self._links.pop(child, (None, None))
        if stamp is None:
            link = Pose.from_quaternion(position, xyzw)
        else:
            if known_parent != parent or not isinstance(link, PoseHistory):
                link = PoseHistory(f"transform from {parent} to {child}")
            link.add_pose(stamp, position, xyzw)
        self._links[child] = parent, link
        if len(self._links) > MAX_FRAMES:
            moving = (name for name, (_, each) in self._links.items() if isinstance(each, PoseHistory))
            del self._links[next(moving, child)]

    def __contains__(self, frame: str) -> bool:
        return frame in self._links or any(parent == frame for parent, _ in self._links.values())

    def lookup(self, parent: str, child: str, stamp: float, timeout: float) -> Pose:
        """The pose of `child` in `parent` at `stamp`."""
        above_parent, above_child = self._lineage(parent.lstrip("/")), self._lineage(child.lstrip("/"))
        shared = next((frame for frame in above_child if frame in above_parent), None)
        if shared is None:
            raise CannotLocate(f"TF does not connect {parent!r} to {child!r}")
        sides = []
        for lineage in (above_parent, above_child):
            pose = Pose()
            for frame in lineage[: lineage.index(shared)]:
                link = self._links[frame][1]
                pose = (link if isinstance(link, Pose) else link.at(stamp, timeout)) @ pose
            sides.append(pose)
        return sides[0].inverse() @ sides[1]

    def _lineage(self, frame: str) -> list[str]:
        lineage = [frame]
        while frame in self._links and (frame := self._links[frame][0]) not in lineage:
            lineage.append(frame)
        return lineage
