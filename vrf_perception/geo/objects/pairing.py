"""Finds the older rows near a frame's rows, aligns the two, and records the pairs in the table."""

import numpy as np
from scipy.spatial import cKDTree

from vrf_perception.geo.objects.alignment import Pattern, align, reach
from vrf_perception.geo.objects.motion import LEAST_STILL, STANDING_SECONDS, WALKING_SPEED
from vrf_perception.geo.objects.table import ObjectTable
from vrf_perception.geo.objects.views import View

CANDIDATES, CANDIDATES_EACH = 1000, 10  # older rows that are tried, in all or for each row, whichever is more
VAGUE = 3.0  # a ground's height is vague if its standard deviation is over this many metres, and times the least
GLIMPSES = 0.5  # looks in all; two briefer ones at one place may be of two cars that drive along one lane
SLID = 10.0  # m more in which older rows are sought, as those that were placed on a wrong ground lie farther off


def pair_rows(
    table: ObjectTable, rows: np.ndarray, view: View, usual_shift: complex | None, is_photo: bool = False
) -> complex | None:
    """Sets the `parent`, `stayed` and `correction` of one frame's `rows`. Returns the frame's shift, if it has one."""
    if not len(rows):
        return usual_shift
    partners: np.ndarray = np.full(len(rows), -1)
    layout, places = None, table.place[rows]
    if len(near := _near(table, rows)):
        pattern = _pattern(table, np.concatenate([rows, near]), table.camera[rows[0]])
        places = pattern.place[: len(rows)]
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
    is_taken = np.zeros(len(table.id) + 1, bool)  # the last entry stands for a parent of -1
    is_taken[partners] = True
    kept = (partners < 0) & ~is_taken[table.parent[rows]]
    kept &= ~table.seen_together(rows, table.parent[rows])
    table.parent[rows[~kept]] = partners[~kept]
    parents = table.parent[rows]
    seconds = np.abs(table.stamp[rows] - table.stamp[parents])
    # A pair shows that its object stands if even a walker would have gone farther, or if others share its shift.
    is_slow = np.abs(places - table.place[parents]) < WALKING_SPEED * seconds
    stayed = (seconds >= STANDING_SECONDS) & (is_slow | ((partners >= 0).sum() >= LEAST_STILL))
    stayed &= table.watched[rows] + table.watched[parents] > GLIMPSES
    table.stayed[rows] = (parents >= 0) & (stayed | (kept & table.stayed[rows]))
    if layout is None:
        table.correction[rows] = np.where(parents < 0, 0, table.place[parents] + table.correction[parents] - places)
        return None
    table.correction[rows] = layout - places
    return complex((layout - places).mean())


def _near(table: ObjectTable, rows: np.ndarray) -> np.ndarray:
    """The standing objects that are near enough to be one of `rows`, and were not in their frame."""
    margin, places = reach(table.covariance[rows]).max() + SLID, table.place[rows]
    east, north = table.place.real, table.place.imag
    near = np.flatnonzero((east > places.real.min() - margin) & (east < places.real.max() + margin))
    near = near[(north[near] > places.imag.min() - margin) & (north[near] < places.imag.max() + margin)]
    is_older = table.last_frame[near] < table.last_frame[rows[0]]
    is_there = (table.id[near] > 0) & ~table.moving[near] & ~table.is_replaced[near]
    near = near[is_older & is_there & (table.parent[near] < 0)]
    # Above a crowd or a busy road, things that have left pile up. Those that have been missed most are left out.
    most = max(CANDIDATES, CANDIDATES_EACH * len(rows))
    return near if len(near) <= most else near[np.argpartition(table.misses[near] - table.hits[near], most)[:most]]


def _pattern(table: ObjectTable, rows: np.ndarray, camera: int) -> Pattern:
    class_id, score = table.judge(rows)
    whole, size = table.is_whole(rows), table.size(rows)
    size = np.where(whole, size, np.maximum(size, table.classes.shortest[class_id]))
    place = _on_one_ground(table, rows)
    places = place, table.covariance[rows], place + table.correction[rows], table.epoch[rows]
    frames = table.first_frame[rows], np.where(table.camera[rows] == camera, table.last_frame[rows], 0)
    looks = table.classes.family[class_id], size, whole, score, table.colours(rows, camera)
    return Pattern(*places, *looks, table.stamp[rows], *frames)


def _on_one_ground(table: ObjectTable, rows: np.ndarray) -> np.ndarray:
    """The rows' places. One seen before the ground was found slides along its ray, to the nearest sure height."""
    places, stds = table.place[rows], table.height_std(rows)
    if (is_vague := stds > VAGUE * max(stds.min(), 1)).any():
        vague, sure = rows[is_vague], rows[stds < VAGUE / 2 * max(stds.min(), 1)]
        roughly = table.place_at(vague, float(np.median(table.height[sure])))
        nearest = cKDTree(table.xyz(sure)[:, :2]).query(np.column_stack([roughly.real, roughly.imag]))[1]
        places[is_vague] = table.place_at(vague, table.height[sure[nearest]])
    return places
