"""A tree of coordinate frames, as TF broadcasts it."""

import itertools
from collections.abc import Sequence

from vrf_perception.geo.history import PoseHistory, pose_problem
from vrf_perception.geo.pose import CannotLocate, Pose

MAX_FRAMES = 1000  # bounds memory where a detector of tags publishes a frame for each
MAX_PARENTS = 4  # remembered for one frame; a correct tree has one at a time

Link = Pose | PoseHistory  # static, or moving


class FrameTree:
    """Any two connected frames can be related, whichever is nearer the root.

    A wrong publisher can give a frame a second parent, or close a loop. Lookups fail only while it publishes.
    """

    def __init__(self) -> None:
        self._links: dict[str, dict[str, Link]] = {}  # by child and then by parent, the least recently heard first

    def add(
        self, parent: str, child: str, stamp: float | None, position: Sequence[float], xyzw: Sequence[float]
    ) -> None:
        """Records the child's pose in its parent. A `stamp` of None holds for all time."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        if parent == child or (stamp is None and pose_problem(position, xyzw)):
            return
        parents = self._links.pop(child, {})
        link = parents.pop(parent, None)
        if stamp is None:
            link = Pose.from_quaternion(position, xyzw)
            parents = {name: each for name, each in parents.items() if isinstance(each, PoseHistory)}
        else:
            link = link if isinstance(link, PoseHistory) else PoseHistory(f"transform from {parent} to {child}")
            link.add_pose(stamp, position, xyzw)
        self._links[child] = dict([*parents.items(), (parent, link)][-MAX_PARENTS:])
        if len(self._links) > MAX_FRAMES:
            moving = (name for name, each in self._links.items() if Pose not in map(type, each.values()))
            del self._links[next(moving, child)]

    def __contains__(self, frame: str) -> bool:
        return frame in self._links or any(frame in parents for parents in self._links.values())

    def lookup(self, parent: str, child: str, stamp: float, timeout: float, body: str | None = None) -> Pose:
        """The pose of `child` in `parent` at `stamp`.

        A link that is published less often than `timeout` is usable if it never changes. With `body`, the frame
        that flies, it is usable if it does not touch that frame: it is then a correction, such as `map` to `odom`.
        """
        chains = [self._chain(frame.lstrip("/"), stamp, timeout) for frame in (parent, child)]
        shared = next((frame for frame in chains[1] if frame in chains[0]), None)
        if shared is None:
            raise CannotLocate(f"TF does not connect {parent!r} to {child!r}")
        sides = []
        for chain in chains:
            pose = Pose()
            for below, above in itertools.pairwise(chain[: chain.index(shared) + 1]):
                if len(live := self._live_parents(below, stamp, timeout)) > 1:
                    raise CannotLocate(f"TF gives {below!r} several parents: {', '.join(live)}")
                link = self._links[below][above]
                if isinstance(link, PoseHistory):
                    may_be_slow = link.is_constant if body is None else body.lstrip("/") not in (below, above)
                    link = (
                        link.at_slow_rate(stamp) if may_be_slow and link.period > timeout else link.at(stamp, timeout)
                    )
                pose = link @ pose
            sides.append(pose)
        return sides[0].inverse() @ sides[1]

    def _live_parents(self, frame: str, stamp: float, timeout: float) -> list[str]:
        links = self._links[frame].items()
        return [parent for parent, link in links if isinstance(link, Pose) or link.is_live(stamp, timeout)]

    def _chain(self, frame: str, stamp: float, timeout: float) -> list[str]:
        """The frame and its ancestors. A loop is cut at a link that is no longer published."""
        chain, dead = [frame], []
        while frame in self._links:
            if not (live := self._live_parents(frame, stamp, timeout)):
                dead.append(len(chain))
            frame = (live or list(self._links[frame]))[-1]
            if frame in chain:
                if cuts := [length for length in dead if length > chain.index(frame)]:
                    return chain[: cuts[-1]]
                raise CannotLocate(f"TF has a loop: {' -> '.join([*chain[chain.index(frame) :], frame])}")
            chain.append(frame)
        return chain
