"""The map's memory: one row an object, holding sums over its sightings, so that merging two rows is adding them.

Sightings share most of their error, so their mean is no surer than one of them. They are fused by covariance
intersection, which is right for any correlation: with weights w that sum to 1, P⁻¹ = Σ w Cᵢ⁻¹ and x = P Σ w Cᵢ⁻¹ xᵢ.
"""

import numpy as np
from scipy.special import expit, logit

from vrf_perception.geo.objects.colours import UNLIKE, likeness
from vrf_perception.geo.objects.kinds import Classes

MAX_PATH_POINTS = 64  # a longer path drops every second point
CUT_WEIGHT = 0.05  # of a box that the frame's edge cuts, against 1 for a whole one
LOOKS_KEPT = 12.0  # hits and misses are scaled down to this many, so that an object that has left fades
LEAST_LOOK = 0.2  # the share of a look that even one frame of a video is worth
HIT_EVIDENCE = 0.5  # log odds for each e-fold of hits; a detector repeats its errors, so they do not simply add up
MISS_EVIDENCE = 2.5  # log odds lost for each e-fold by which the looks outnumber the hits
SLIVER_EVIDENCE = 6.0  # log odds lost for each e-fold by which even its best box falls short of showing all of it
REPLACED_EVIDENCE = 7.0  # log odds lost by an object in whose place another stands; enough to unlist the surest
REPLACING_SECONDS = 15.0  # the least time in which a standing object can leave and another take its place
LISTED_HITS, LISTED_PIXELS = 3, 30  # assumed of an object from a file: the most hits, and the side at which it is found
LISTED_HEIGHT_STD = 100.0  # m, as a file does not say how well the ground was known

# Columns of `place_sums` and of `box_sums`. All but the count are weighted.
_WEIGHT, _INFORMATION, _INFORMED_PLACE, _XYZ, _SQUARES = 0, slice(1, 4), slice(4, 6), slice(6, 9), slice(9, 12)
_LEAN, _LEAN_HEIGHT, _HEIGHT_INFORMATION = slice(12, 14), slice(14, 16), 16
_COUNT, _SIZE, _PENALTY, _SCORES = 1, 2, 3, slice(4, None)
_WHEREABOUTS = ("place_sums", "place", "correction", "latest", "moving", "standing", "stamp", "track")


class ObjectTable:
    """Arrays with one row an object. A row whose `id` is 0 is free.

    Attributes:
        place: east + i north, in the map's frame. It follows from `place_sums`, as `height` and `covariance` do.
        correction: from `place` to where the row is relative to its neighbours, by the latest alignment.
        box, latest, latest_height: the latest sighting, in pixels and on the map.
        origin, began: the place and the stamp of the first.
        standing: whether it has been seen to stay in place, and has not been missed since.
        travel: how far it has moved `since`, relative to the objects that stand still.
        since: the stamp from which `place_sums` count.
        parent: the older row that this one is taken to be another view of, or -1.
        stayed: whether its place would show that `parent` has stood still.
        continues: whether it is `parent` farther along its way, and not at the same place.
        is_replaced: whether a thing of another colour has been seen in its place.
        colour_sums, painter: the count and the sum of its whole boxes' colours, and the camera that saw them.
        is_open: whether a camera's track still adds to it. Until then, its `parent` may change.
        found_at: the most metres a pixel at which it has been detected.
        shown: the largest share of it that a box has shown.
        watched: the looks for which it has been seen, which in a video may be less than one.
        paths: for the rows that have moved, their stamps and places [N, 4].
    """

    def __init__(self) -> None:
        self.classes = Classes()
        self.id, self.parent, self.camera, self.track, self.first_frame, self.last_frame, self.epoch = (
            np.zeros(0, np.int64) for _ in range(7)
        )
        self.is_open, self.moving, self.seen_since_look = (np.zeros(0, bool) for _ in range(3))
        self.place, self.correction, self.latest, self.travel = (np.zeros(0, complex) for _ in range(4))
        self.height, self.since, self.stamp, self.hits, self.misses = (np.zeros(0) for _ in range(5))
        self.box = np.zeros((0, 4))
        self.found_at, self.shown, self.watched = np.zeros(0), np.zeros(0), np.zeros(0)
        self.covariance, self.place_sums = np.zeros((0, 3)), np.zeros((0, 17))
        self.box_sums: np.ndarray = np.zeros((0, 4))
        self.standing, self.stayed, self.continues, self.is_replaced = (np.zeros(0, bool) for _ in range(4))
        self.origin, self.began, self.latest_height = np.zeros(0, complex), np.zeros(0), np.zeros(0)
        self.colour_sums, self.painter = np.zeros((0, 7), np.float32), np.zeros(0, np.int64)
        self.paths: dict[int, list[tuple[float, ...]]] = {}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.id) - len(self._free)

    def new_rows(self, ids: np.ndarray) -> np.ndarray:
        if len(ids) > len(self._free):
            old = len(self.id)
            new = old + max(len(ids), old // 2)
            for name, column in self._columns().items():
                setattr(self, name, np.concatenate([column, np.zeros((new - old, *column.shape[1:]), column.dtype)]))
            self._free[:0] = range(new - 1, old - 1, -1)
        rows = np.array([self._free.pop() for _ in ids], np.intp)
        self.id[rows], self.parent[rows] = ids, -1
        return rows

    def remove(self, rows: np.ndarray) -> None:
        for column in self._columns().values():
            column[rows] = 0
        self._free += rows.tolist()
        for row in self.paths.keys() & rows.tolist():
            del self.paths[row]

    def copy(self) -> "ObjectTable":
        copy = ObjectTable()
        copy.classes.columns(self.classes.names)
        vars(copy).update({name: column.copy() for name, column in self._columns().items()})
        copy.is_open[:] = False  # no track adds to a copy
        copy.paths, copy._free = {row: path[:] for row, path in self.paths.items()}, self._free[:]
        return copy

    def add_places(
        self, rows: np.ndarray, xyz: np.ndarray, covariance: np.ndarray, vertical: np.ndarray, whole: np.ndarray
    ) -> None:
        """One sighting for each of the distinct `rows`. `covariance` [N, 3] holds xx, xy, yy; `vertical` xz, yz, zz."""
        x, y, lean = xyz[:, 0], xyz[:, 1], vertical[:, :2] / vertical[:, 2:]
        a, b, c = _inverse(covariance).T
        weight = np.where(whole, 1, CUT_WEIGHT) / (covariance[:, 0] + covariance[:, 2])
        terms = [np.ones(len(x)), a, b, c, a * x + b * y, b * x + c * y, xyz, x * x, x * y, y * y]
        terms += [lean, lean * xyz[:, 2:], 1 / vertical[:, 2]]
        self.place_sums[rows] += weight[:, None] * np.column_stack(terms)
        self.latest[rows], self.latest_height[rows] = x + 1j * y, xyz[:, 2]
        self._estimate(rows)

    def forget_places(self, rows: np.ndarray, stamp: float) -> None:
        self.place_sums[rows], self.travel[rows], self.since[rows] = 0, 0, stamp

    def add_boxes(
        self, rows: np.ndarray, scores: np.ndarray, sizes: np.ndarray, penalties: np.ndarray, whole: np.ndarray
    ) -> None:
        """`scores` has a column for each of `classes`, and `penalties` are log odds."""
        if new_classes := len(self.classes.names) - self.box_sums[:, _SCORES].shape[1]:
            self.box_sums = np.pad(self.box_sums, ((0, 0), (0, new_classes)))
        weight = np.where(whole, 1, CUT_WEIGHT)
        terms = np.column_stack([np.ones(len(rows)), 1 / weight, sizes, penalties, scores])
        self.box_sums[rows] += weight[:, None] * terms

    def add_colours(self, rows: np.ndarray, colours: np.ndarray) -> None:
        self.colour_sums[rows, 0] += 1
        self.colour_sums[rows, 1:] += colours

    def add_looks(self, rows: np.ndarray, hits: np.ndarray | float, misses: np.ndarray | float) -> None:
        hits, misses = self.hits[rows] + hits, self.misses[rows] + misses
        kept = LOOKS_KEPT / np.maximum(hits + misses, LOOKS_KEPT)
        self.hits[rows], self.misses[rows] = kept * hits, kept * misses

    def add_listed(
        self,
        ids: np.ndarray,
        xyz: np.ndarray,
        std: np.ndarray,
        sizes: np.ndarray,
        scores: np.ndarray,
        counts: np.ndarray,
    ) -> np.ndarray:
        """New rows for objects of which only the results are known. `judge` gives the same `scores` back."""
        rows, whole = self.new_rows(ids), np.ones(len(ids), bool)
        self.hits[rows], self.found_at[rows] = np.minimum(counts, LISTED_HITS), sizes / LISTED_PIXELS
        self.shown[rows] = self.watched[rows] = 1
        vertical = np.tile((0, 0, LISTED_HEIGHT_STD**2), (len(ids), 1))
        self.add_places(rows, xyz, std[:, None] ** 2 * (1, 0, 1), vertical, whole)
        self.add_boxes(rows, scores, sizes, HIT_EVIDENCE * np.log(self.hits[rows]), whole)
        self.box_sums[rows] *= counts[:, None]
        self.place_sums[rows] *= counts[:, None]
        return rows

    def roots(self, rows: np.ndarray) -> np.ndarray:
        """The oldest row of the object that each row belongs to."""
        while (has_parent := self.parent[rows] >= 0).any():
            rows = np.where(has_parent, self.parent[rows], rows)
        return rows

    def seen_together(self, rows: np.ndarray, older: np.ndarray) -> np.ndarray:
        """Whether one camera has seen each `older` row since its partner began, which makes them two objects."""
        return (self.last_frame[older] >= self.first_frame[rows]) & (self.camera[older] == self.camera[rows])

    def unlink_newcomers(self, rows: np.ndarray) -> np.ndarray:
        """Makes an object of each of `rows` that is in its parent's place but has another colour. Returns those."""
        rows = rows[(self.parent[rows] >= 0) & ~self.continues[rows] & (self.colour_sums[rows, 0] > 0)]
        if not len(rows):
            return rows
        parents, camera = self.roots(rows), self.painter[rows]
        had_time = ~self.standing[parents] | (np.abs(self.began[rows] - self.stamp[parents]) > REPLACING_SECONDS)
        differs = had_time & (likeness(self.colours(parents, camera), self.colours(rows, camera)) < UNLIKE)
        differs &= ~self.seen_together(rows, parents)
        newcomers: dict[int, int] = {}  # the first in each parent's place
        for index in np.flatnonzero(differs)[np.argsort(self.first_frame[rows[differs]])].tolist():
            newcomers.setdefault(int(parents[index]), int(rows[index]))
        for parent, row in newcomers.items():
            self.parent[(self.parent == parent) & (self.first_frame > self.first_frame[row])] = row
            self.parent[row], self.is_replaced[parent], self.standing[parent] = -1, True, False
        return np.fromiter(newcomers.values(), np.intp)

    def merge(self, rows: np.ndarray, into: np.ndarray) -> None:
        """Adds the distinct `rows` to those `into`, and removes them."""
        onward = self.continues[rows]
        for row, parent in sorted(zip(rows[onward], into[onward], strict=True), key=lambda pair: self.stamp[pair[0]]):
            self._carry_on(row, parent)
        self.standing[into[(self.standing[rows] | self.stayed[rows]) & ~onward]] = True
        unpainted = self.colour_sums[into, 0] == 0
        self.painter[into[unpainted]] = self.painter[rows[unpainted]]
        np.add.at(self.colour_sums, into, self.colour_sums[rows] * (self.painter[into] == self.painter[rows])[:, None])
        for column in (self.place_sums, self.box_sums, self.hits, self.misses, self.watched):
            np.add.at(column, into, column[rows])
        for column in (self.found_at, self.shown):
            np.maximum.at(column, into, column[rows])
        newer = (self.last_frame[rows] > self.last_frame[into]) & ~self.is_open[into]
        for latest in (self.camera, self.last_frame, self.stamp):
            latest[into[newer]] = latest[rows[newer]]
        for row, parent in zip(rows.tolist(), into.tolist(), strict=True):
            if row in self.paths:
                self.paths[parent] = self.paths[row]
        aligned = np.where(self.is_whole(rows) | ~self.is_whole(into), rows, into)
        layout, self.epoch[into] = self.place[aligned] + self.correction[aligned], self.epoch[aligned]
        successor = np.append(np.arange(len(self.id)), -1)  # the last entry keeps a parent of -1
        successor[rows] = into
        linked = np.flatnonzero(self.is_open)
        self.parent[linked] = successor[self.parent[linked]]
        self.remove(rows)
        self._estimate(into)
        self.correction[into] = layout - self.place[into]

    def _carry_on(self, row: int, parent: int) -> None:
        """Joins two parts of one way. Whichever was seen last says where the object is."""
        ends = [(self.stamp[each], *self.xyz(np.array([each]))[0]) for each in (parent, row)]
        points = (self.paths.pop(parent, None) or ends[:1]) + (self.paths.pop(row, None) or ends[1:])
        points = sorted({point[0]: point for point in points}.values())
        self.paths[parent] = points[:: 1 + (len(points) - 1) // MAX_PATH_POINTS]
        if self.stamp[row] >= self.stamp[parent] and not self.is_open[parent]:
            for name in _WHEREABOUTS:
                getattr(self, name)[parent] = getattr(self, name)[row]
        self.place[row], self.correction[row] = self.place[parent], self.correction[parent]
        self.place_sums[row] = 0

    def xyz(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([self.place[rows].real, self.place[rows].imag, self.height[rows]])

    def height_std(self, rows: np.ndarray) -> np.ndarray:
        return np.sqrt(self.place_sums[rows, _WEIGHT] / self.place_sums[rows, _HEIGHT_INFORMATION])

    def place_at(self, rows: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
        """Where the rays of each row's sightings meet the ground, if that is really at `heights`."""
        means = self.place_sums[rows] / self.place_sums[rows, :1]
        return (means[:, _XYZ][:, :2] - means[:, _LEAN_HEIGHT]) @ (1, 1j) + means[:, _LEAN] @ (1, 1j) * heights

    def colours(self, rows: np.ndarray, camera: np.ndarray | int) -> np.ndarray:
        """[N, 6] the mean colours. NaN where `camera` has seen none, since another may be a thermal one."""
        sums = self.colour_sums[rows]
        return sums[:, 1:] / np.where((sums[:, 0] > 0) & (self.painter[rows] == camera), sums[:, 0], np.nan)[:, None]

    def scatter(self, rows: np.ndarray) -> np.ndarray:
        """[N, 3] the covariance of the sightings about their mean, which shows errors that no pose stated."""
        means = self.place_sums[rows] / self.place_sums[rows, :1]
        x, y, _ = means[:, _XYZ].T
        return means[:, _SQUARES] - np.column_stack([x * x, x * y, y * y])

    def is_whole(self, rows: np.ndarray) -> np.ndarray:
        """Whether a box has shown all of it, or as good as."""
        return self.box_sums[rows, _WEIGHT] > 1.01 * CUT_WEIGHT * self.box_sums[rows, _COUNT]

    def sightings(self, rows: np.ndarray) -> np.ndarray:
        return self.box_sums[rows, _COUNT].round().astype(np.int64)

    def size(self, rows: np.ndarray) -> np.ndarray:
        return self.box_sums[rows, _SIZE] / self.box_sums[rows, _WEIGHT]

    def judge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class, and its score: the detector's mean, moved by its hits, its misses and its size."""
        means = self.box_sums[rows] / self.box_sums[rows, :1]
        class_id = means[:, _SCORES].argmax(1)
        hits = np.where(self.hits[rows] > 0, self.hits[rows], 1)  # one that was seen between two looks has none yet
        looks = hits + self.classes.miss_weight[class_id] * self.misses[rows]
        evidence = (
            HIT_EVIDENCE * np.log(hits * self.watched[rows].clip(LEAST_LOOK, 1))
            - MISS_EVIDENCE * np.log(looks / hits)
            - means[:, _PENALTY]
            - REPLACED_EVIDENCE * self.is_replaced[rows]
        )
        evidence += SLIVER_EVIDENCE * self.classes.miss_weight[class_id] * np.log(self.shown[rows])
        return class_id, expit(logit(means[:, _SCORES].max(1).clip(0.001, 0.999)) + evidence)

    def _estimate(self, rows: np.ndarray) -> None:
        means = self.place_sums[rows] / self.place_sums[rows, :1]
        self.covariance[rows] = covariance = _inverse(means[:, _INFORMATION])
        (xx, xy, yy), (u, v) = covariance.T, means[:, _INFORMED_PLACE].T
        self.place[rows], self.height[rows] = xx * u + xy * v + 1j * (xy * u + yy * v), means[:, _XYZ][:, 2]

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)}


def _inverse(symmetric: np.ndarray) -> np.ndarray:
    """Of 2x2 matrices that are given as (xx, xy, yy)."""
    xx, xy, yy = symmetric.T
    return np.column_stack([yy, -xy, xx]) / (xx * yy - xy * xy)[:, None]
