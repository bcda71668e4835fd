"""Finds the older rows near a frame's rows, aligns the two, and records the pairs in the table."""

import numpy as np

from vrf_perception.geo.objects.alignment import Pattern, align, reach
from vrf_perception.geo.objects.table import ObjectTable
from vrf_perception.geo.objects.views import View


def pair_rows(
    table: ObjectTable, rows: np.ndarray, view: View, usual_shift: complex | None, is_photo: bool = False
) -> complex | None:
    """Sets the `parent` and `correction` of one frame's `rows`. Returns the frame's shift, if it has one."""
    if not len(rows):
        return usual_shift
    partners, layout, places = np.full(len(rows), -1), None, table.place[rows]
    if len(near := _near(table, rows)):
        pattern = _pattern(table, np.concatenate([rows, near]), table.camera[rows[0]])
        seen, stored = (Pattern(*(each[part] for each in pattern)) for part in np.s_[: len(rows), len(rows) :])
        heights, found_at = table.height[near], table.found_at[near]

        def in_view(points: np.ndarray) -> np.ndarray:
            xyz = np.stack([points.real, points.imag, np.broadcast_to(heights, points.shape)], -1)
            return view.shows(xyz, stored.size, found_at)

        if is_photo:  # its error is its own, however soon it follows another
            seen = seen._replace(stamp=seen.stamp + np.inf)
        partners, layout = align(seen, stored, in_view, usual_shift)
        partners = np.where(partners < 0, -1, near[partners])
    # A row that finds no partner, as when it is leaving the frame, keeps its last one unless another takes that.
    kept = (partners < 0) & ~(table.parent[rows, None] == partners).any(1)
    table.parent[rows[~kept]] = partners[~kept]
    if layout is None:
        parents = table.parent[rows]
        table.correction[rows] = np.where(parents < 0, 0, table.place[parents] + table.correction[parents] - places)
        return None
    table.correction[rows] = layout - places
    return complex((layout - places).mean())


CANDIDATES, CANDIDATES_EACH = 1000, 10  # older rows that are tried, in all or for each row, whichever is more


def _near(table: ObjectTable, rows: np.ndarray) -> np.ndarray:
    """The standing objects that are near enough to be one of `rows`, and were not in their frame."""
    margin, places, east, north = (
        reach(table.covariance[rows]).max(),
        table.place[rows],
        table.place.real,
        table.place.imag,
    )
    near = np.flatnonzero((east > places.real.min() - margin) & (east < places.real.max() + margin))
    near = near[(north[near] > places.imag.min() - margin) & (north[near] < places.imag.max() + margin)]
    is_older = table.last_frame[near] < table.last_frame[rows[0]]
    near = near[is_older & (table.id[near] > 0) & (table.parent[near] < 0) & ~table.moving[near]]
    # Above a crowd or a busy road, things that have left pile up. Those that have been missed most are left out.
    most = max(CANDIDATES, CANDIDATES_EACH * len(rows))
    return near if len(near) <= most else near[np.argpartition(table.misses[near] - table.hits[near], most)[:most]]


def _pattern(table: ObjectTable, rows: np.ndarray, camera: int) -> Pattern:
    class_id, score = table.judge(rows)
    whole, size = table.is_whole(rows), table.size(rows)
    size = np.where(whole, size, np.maximum(size, table.classes.shortest[class_id]))
    places = table.place[rows], table.covariance[rows], table.place[rows] + table.correction[rows], table.epoch[rows]
    frames = table.first_frame[rows], np.where(table.camera[rows] == camera, table.last_frame[rows], 0)
    return Pattern(*places, table.classes.family[class_id], size, whole, score, table.stamp[rows], *frames)
