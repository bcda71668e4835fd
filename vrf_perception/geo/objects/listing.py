"""The list of objects, as users get it, and its conversion from and to the map's table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vrf_perception.geo.objects.alignment import eigenvalues
from vrf_perception.geo.objects.frame import EarthTie, transform
from vrf_perception.geo.objects.table import ObjectTable
from vrf_perception.geo.pose import Pose

LINE_95, CIRCLE_95 = 1.960, 2.448  # standard deviations that hold 95% of an error along one axis, and of a round one


@dataclass(frozen=True, eq=False)
class Objects:
    """One row an object, the highest score first.

    Attributes:
        radii: in metres. The circle holds the true place 95% of the time.
        sizes: the mean of the boxes' longer sides, in metres.
        stamps: of the latest sighting.
        moving: whether it was moving then. Its place is where that was.
        standing: whether it has been seen to stay in place, and has not been missed since. If it is neither moving nor
            standing, it was seen too briefly to tell.
        positions: [N, 3] the ground under each, in the latest frame's world frame. NaN if that is unknown.
        geodetic: [N, 3] latitude, longitude and altitude. NaN if there has been no fix.
        paths: by identity, for those that have moved: [points, 7] stamp, position and geodetic position.
    """

    ids: np.ndarray
    class_names: tuple[str, ...]
    class_id: np.ndarray
    scores: np.ndarray
    sightings: np.ndarray
    radii: np.ndarray
    sizes: np.ndarray
    stamps: np.ndarray
    moving: np.ndarray
    positions: np.ndarray
    geodetic: np.ndarray
    paths: dict[int, np.ndarray]
    standing: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def classes(self) -> list[str]:
        """Each object's class, by name."""
        return [self.class_names[index] for index in self.class_id]

    def __getitem__(self, rows: np.ndarray | slice) -> Objects:
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        paths = {identity: self.paths[identity] for identity in columns["ids"].tolist() if identity in self.paths}
        return Objects(class_names=self.class_names, paths=paths, **columns)


def list_objects(
    table: ObjectTable, world_from_map: Pose, tie: EarthTie | None, waiting: Objects | None, min_score: float
) -> Objects:
    """Uses up `table`, whose rows are merged as they are paired now.

    Args:
        waiting: objects of an earlier flight, which have no position until there is a fix.
    """
    if waiting is not None:
        add_objects(table, waiting, None)
    table.unlink_newcomers(np.flatnonzero(table.id))
    linked = np.flatnonzero((table.id > 0) & (table.parent >= 0))
    table.merge(linked, table.roots(linked))
    rows = np.flatnonzero(table.id)
    class_id, scores = table.judge(rows) if len(rows) else (rows, np.zeros(0))
    order = np.lexsort((table.id[rows], -scores))[: np.count_nonzero(scores >= min_score)]
    rows, ids = rows[order], table.id[rows[order]]

    def placed(points: np.ndarray) -> np.ndarray:
        geodetic = np.full(points.shape, np.nan) if tie is None else tie.to_geodetic(points)
        return np.hstack([transform(world_from_map, points), geodetic])

    places = placed(table.xyz(rows))
    moved = [row for row in table.paths.keys() & rows.tolist() if len(table.paths[row]) > 1]
    points = np.array([point for row in moved for point in table.paths[row]]).reshape(-1, 4)
    ends = np.cumsum([len(table.paths[row]) for row in moved], dtype=np.intp)
    routes = np.split(np.column_stack([points[:, 0], placed(points[:, 1:])]), ends)
    paths = dict(zip(table.id[moved].tolist(), routes, strict=False))
    if waiting is not None:
        _, here, there = np.intersect1d(ids, waiting.ids, return_indices=True)
        places[here] = np.hstack([waiting.positions, waiting.geodetic])[there]
        paths |= waiting[there].paths
    radii = radius_95(table.covariance[rows] + table.scatter(rows))
    details = table.sightings(rows), radii, table.size(rows), table.stamp[rows], table.moving[rows]
    return Objects(
        ids,
        table.classes.names,
        class_id[order],
        scores[order],
        *details,
        places[:, :3],
        places[:, 3:],
        paths,
        table.standing[rows],
    )


def add_objects(table: ObjectTable, objects: Objects, tie: EarthTie | None) -> None:
    """Puts listed objects back by their latitude and longitude, or without a `tie` at no particular place."""
    columns = np.array(table.classes.columns(objects.class_names), np.intp)
    scores = np.eye(len(table.classes.names))[columns[objects.class_id]] * objects.scores[:, None]
    xyz = np.zeros((len(objects), 3)) if tie is None else tie.to_map(objects.geodetic)
    rows = table.add_listed(objects.ids, xyz, objects.radii / CIRCLE_95, objects.sizes, scores, objects.sightings)
    table.stamp[rows], table.moving[rows], table.standing[rows] = objects.stamps, objects.moving, objects.standing
    for row, identity in zip(rows.tolist(), objects.ids.tolist(), strict=True):
        if tie is not None and (path := objects.paths.get(identity)) is not None:
            table.paths[row] = list(map(tuple, np.column_stack([path[:, 0], tie.to_map(path[:, 4:])])))


def radius_95(covariance: np.ndarray) -> np.ndarray:
    """The circle that holds 95% of a Gaussian error (xx, xy, yy). The power fits the exact radius to within 1%."""
    smaller, larger = eigenvalues(covariance)
    return np.sqrt(larger) * (LINE_95 + (CIRCLE_95 - LINE_95) * np.maximum(smaller / larger, 0) ** 1.35)
