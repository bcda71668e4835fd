"""Links the track of a moving object to its earlier one, which was lost or belongs to another camera.

The earlier track is carried across the gap at the mean of the two velocities. Either track may be a glimpse, which has
no velocity of its own.
"""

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
    rows, old = rows[~np.isin(rows, parents)], old[~np.isin(old, parents)]
    new = rows[:, None]
    is_after = (table.last_frame[old] < table.first_frame[new]) | (table.camera[old] != table.camera[new])
    possible = is_after & (table.first_frame[old] < table.first_frame[new]) & (table.moving[old] | table.moving[new])
    later, earlier = np.nonzero(possible)
    if not len(later):
        return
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
    velocities = np.full(len(rows), np.nan, complex)
    for index in np.flatnonzero(table.moving[rows]).tolist():
        if (row := int(rows[index])) in table.paths:
            start = table.stamp[row] - VELOCITY_SECONDS[1]
            stamp, east, north, _ = min(table.paths[row], key=lambda point: abs(point[0] - start))
            if table.stamp[row] - stamp > VELOCITY_SECONDS[0]:
                velocities[index] = (table.latest[row] - complex(east, north)) / (table.stamp[row] - stamp)
    return velocities


def _costs(table: ObjectTable, rows: np.ndarray, old: np.ndarray, after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Of each pair of a row and an old one, with their velocities. Infinite if they cannot be one object."""
    both_known = np.isfinite(after + before)
    velocity = np.nan_to_num(np.where(both_known, (after + before) / 2, np.where(np.isnan(after), before, after)))
    gap = table.began[rows] - table.stamp[old]
    # Tracks of two cameras may overlap in time, and then their latest sightings are compared.
    seconds = np.where(gap > 0, gap, table.stamp[rows] - table.stamp[old])
    error = np.where(gap > 0, table.origin[rows], table.latest[rows]) - table.latest[old] - velocity * seconds
    error, length = error * np.exp(-1j * np.angle(velocity)), np.abs(velocity * seconds)
    squared = (error.real / (ALONG[0] + ALONG[1] * length)) ** 2 + (error.imag / (ACROSS[0] + ACROSS[1] * length)) ** 2
    turns = np.abs(after - before) > VELOCITY_CHANGE * np.maximum(np.abs(after), np.abs(before))
    for each in (rows, old):  # even a brief track shows which way it went
        went = (table.latest[each] - table.origin[each]) * np.exp(-1j * np.angle(velocity))
        turns |= ~both_known & table.moving[each] & (went.real < -np.abs(went.imag))
    same_track = (table.track[rows] == table.track[old]) & (table.camera[rows] == table.camera[old])
    squared, turns = squared / np.where(same_track, SAME_TRACK**2, 1), turns & ~same_track
    fits = (squared < 1) & ~turns & (velocity != 0) & (np.abs(seconds) < np.where(both_known, LONGEST_GAP, GLIMPSE_GAP))
    if not fits.any():
        return np.full(len(rows), np.inf)
    alike = likeness(*(table.colours(each, table.painter[rows]) for each in (rows, old)))
    fits &= (alike > UNLIKE) & np.equal(*(table.classes.family[table.judge(each)[0]] for each in (rows, old)))
    return np.where(fits, squared - alike, np.inf)
