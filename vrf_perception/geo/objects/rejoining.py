"""Links the track of a moving object to its earlier one, which was lost or belongs to another camera.

The earlier track is carried across the gap at the mean of the two velocities. Either track may be a glimpse, which has
no velocity of its own.
"""

import bisect

import numpy as np

from vrf_perception.geo.objects.colours import UNLIKE, likeness
from vrf_perception.geo.objects.table import ObjectTable

LONGEST_GAP = 8.0  # s; after longer, too many others could have come to the same place
GLIMPSE_GAP = 4.0  # s: the same where only one of the two velocities is known
YOUNG_SECONDS = 5.0  # for which a moving track looks for an earlier one
ALONG = (3.0, 0.15)  # m, and a share of the gap's length, by which an object may be early or late
ACROSS = (1.5, 0.1)  # the same to one side; half a lane keeps it from the cars at the kerb
SAME_TRACK = 3.0  # times as far off if the tracker has found it again; no more, as it may have found another
VELOCITY_CHANGE = 0.8  # as a share of the higher speed: a turn of 45°, or braking to a fifth
VELOCITY_SECONDS = (0.65, 2.0)  # the least and the usual time over which a velocity is measured along a path


def rejoin(table: ObjectTable, rows: np.ndarray, have_ended: bool) -> None:
    """Sets `parent` and `continues` of those of `rows` that carry on from an older row.

    Unless their tracks `have_ended`, they wait until their velocity is known.
    """
    rows = rows[(table.parent[rows] < 0) & (table.moving[rows] | ~table.standing[rows])]
    age = np.abs(table.stamp[rows] - table.began[rows])
    rows = rows[(age < YOUNG_SECONDS) & (have_ended | (age > VELOCITY_SECONDS[0]))]
    if not len(rows):
        return
    old = np.flatnonzero(table.stamp > table.began[rows].min() - LONGEST_GAP)
    is_glimpse = ~table.standing[old] & (table.parent[old] < 0) & (table.watched[old] < 1)  # in looks
    is_glimpse &= table.stamp[old] > table.began[rows].min() - GLIMPSE_GAP
    old = old[(table.id[old] > 0) & (table.moving[old] | is_glimpse)]
    if not (table.moving[old].any() or table.moving[rows].any()):
        return
    parents = table.parent[table.is_open]
    is_parent = np.zeros(len(table.id), bool)
    is_parent[parents[parents >= 0]] = True
    rows, old = rows[~is_parent[rows]], old[~is_parent[old]]
    new = rows[:, None]
    is_after = (table.last_frame[old] < table.first_frame[new]) | (table.camera[old] != table.camera[new])
    possible = is_after & (table.first_frame[old] < table.first_frame[new]) & (table.moving[old] | table.moving[new])
    if not possible.any():
        return
    rows, old, possible = rows[possible.any(1)], old[possible.any(0)], possible[possible.any(1)][:, possible.any(0)]
    later, earlier = np.nonzero(possible)
    velocities = _velocities(table, rows)[later], _velocities(table, old)[earlier]
    rows, old = rows[later], old[earlier]
    costs = _costs(table, rows, old, *velocities)
    taken: set[int] = set()
    for index in np.argsort(costs)[: np.isfinite(costs).sum()].tolist():
        row, parent = int(rows[index]), int(old[index])
        if taken.isdisjoint((row, parent)):
            taken |= {row, parent}
            table.parent[row], table.continues[row] = parent, True
            table.moving[[row, parent]] = True


def _velocities(table: ObjectTable, rows: np.ndarray) -> np.ndarray:
    """Each row's latest, as east + i north. NaN for a row that is not known to move."""
    earlier = np.full((len(rows), 4), np.nan)  # the point of each path that is nearest to the usual time before its end
    stamps = table.stamp[rows]
    for index, (row, start) in enumerate(zip(rows.tolist(), (stamps - VELOCITY_SECONDS[1]).tolist(), strict=True)):
        if row in table.paths:
            after = bisect.bisect(path := table.paths[row], (start,))
            before, later = path[max(after - 1, 0)], path[min(after, len(path) - 1)]
            earlier[index] = before if start - before[0] <= later[0] - start else later
    seconds = stamps - earlier[:, 0]
    seconds[~table.moving[rows] | ~(seconds > VELOCITY_SECONDS[0])] = np.nan
    return (table.latest[rows] - earlier[:, 1:3] @ (1, 1j)) * (1 / seconds)


def _costs(table: ObjectTable, rows: np.ndarray, old: np.ndarray, after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Of each pair of a row and an old one, with their velocities. Infinite if they cannot be one object."""
    both_known = np.isfinite(after + before)
    velocity = np.nan_to_num(np.where(both_known, (after + before) / 2, np.where(np.isnan(after), before, after)))
    gap = table.began[rows] - table.stamp[old]
    # Tracks of two cameras may overlap in time, and then their latest sightings are compared.
    seconds = np.where(gap > 0, gap, table.stamp[rows] - table.stamp[old])
    error = np.where(gap > 0, table.origin[rows], table.latest[rows]) - table.latest[old] - velocity * seconds
    onto_way, length = np.exp(-1j * np.angle(velocity)), np.abs(velocity * seconds)
    error *= onto_way
    squared = (error.real / (ALONG[0] + ALONG[1] * length)) ** 2 + (error.imag / (ACROSS[0] + ACROSS[1] * length)) ** 2
    turns = np.abs(after - before) > VELOCITY_CHANGE * np.maximum(np.abs(after), np.abs(before))
    for each in (rows, old):  # even a brief track shows which way it went
        went = (table.latest[each] - table.origin[each]) * onto_way
        turns |= ~both_known & table.moving[each] & (went.real < -np.abs(went.imag))
    same_track = (table.track[rows] == table.track[old]) & (table.camera[rows] == table.camera[old])
    squared, turns = squared / np.where(same_track, SAME_TRACK**2, 1), turns & ~same_track
    fits = (squared < 1) & ~turns & (velocity != 0) & (np.abs(seconds) < np.where(both_known, LONGEST_GAP, GLIMPSE_GAP))
    costs = np.full(len(rows), np.inf)
    if fits.any():
        pair = rows[fits], old[fits]
        alike = likeness(*(table.colours(each, table.painter[pair[0]]) for each in pair))
        is_one_kind = np.equal(*(table.classes.family[table.judge(each)[0]] for each in pair))
        costs[fits] = np.where((alike > UNLIKE) & is_one_kind, squared[fits] - alike, np.inf)
    return costs
