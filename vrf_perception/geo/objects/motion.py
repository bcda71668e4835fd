"""Tells moving objects from standing ones, and records their paths."""

import numpy as np

from vrf_perception.geo.objects.alignment import eigenvalues, squared_mahalanobis
from vrf_perception.geo.objects.table import MAX_PATH_POINTS, ObjectTable
from vrf_perception.geo.objects.views import View

MOVING_SIGMAS = 3.5  # a velocity or a displacement must be this significant to be motion
RELATIVE_SIGMAS = 2.2  # enough for a displacement relative to other objects, which share most of the error
NOISE_MARGIN = 5.0  # times the median displacement of standing objects, which is enough at a driving speed
LEAST_STILL = 3  # objects whose median step is taken to be the error of the poses
TRAVEL_SIZES = 0.75  # of its own size that an object must move, or a third of that at a driving speed
WALKING_SPEED = 0.6  # m/s; anything slower stands still
DRIVING_SPEED, DRIVING_SIGMAS = 4.0, 2.0  # m/s that noise seldom reaches, so that less significance is needed
KNOWN_SPEED = 2.0  # m/s: a velocity with a larger standard deviation cannot show that an object has stopped
PATH_STEP = 2.0  # m between the points of a path
LEAST_PATH_POINTS = 4  # an object that stops after a shorter path was moved only by the noise of the poses
STANDING_SECONDS = 1.0  # that an object must be watched to be known to stand; a walker covers twice a box's error


def steps_of(
    table: ObjectTable, rows: np.ndarray, xyz: np.ndarray, slides: np.ndarray, xyxy: np.ndarray, view: View
) -> np.ndarray:
    """How far each row has moved since its latest sighting. Of a box that the frame cuts, the opposite side counts.

    Args:
        slides: how far each place moves when the ground is found to be a metre higher, which is not the object's doing.
    """
    before = table.box[rows]
    cut = (view.cut_edges(xyxy) | view.cut_edges(before)).astype(float)
    growth = (xyxy[:, 2:] - xyxy[:, :2]) - (before[:, 2:] - before[:, :2])
    step = xyz[:, :2] @ (1, 1j) - table.latest[rows] - slides * (xyz[:, 2] - table.latest_height[rows])
    return step + view.on_ground(xyz, (cut[:, :2] - cut[:, 2:]) * growth / 2)


def follow_motion(
    table: ObjectTable,
    rows: np.ndarray,
    stamp: float,
    steps: np.ndarray,
    xyz: np.ndarray,
    covariance: np.ndarray,
    velocities: np.ndarray,
    velocity_covariance: np.ndarray,
) -> None:
    """Call it before the sightings at `xyz` are added. A row that moves forgets its place, so the latest one counts.

    A velocity says little about a walker, a new track, or a box that the frame's edge cuts. So an object also moves
    if it has left its place, both on the map and relative to the objects that stand still.
    """
    points, was_moving = xyz[:, :2] @ (1, 1j), table.moving[rows]
    is_old = table.first_frame[rows] < table.last_frame[rows]
    steps = np.where(is_old, steps, 0)
    still = steps[is_old & ~was_moving]
    has_reference = len(still) >= LEAST_STILL
    table.travel[rows] += steps - is_old * (complex(*np.median([still.real, still.imag], 1)) if has_reference else 0)
    travel, offset, speed = table.travel[rows], points - table.place[rows], np.abs(velocities)
    distance, seconds = np.abs(travel), np.abs(stamp - table.since[rows])
    sigmas = np.sqrt(squared_mahalanobis(travel, covariance))
    least_sigmas = np.full(len(rows), RELATIVE_SIGMAS if has_reference else MOVING_SIGMAS)
    least_travel = np.maximum(TRAVEL_SIZES * table.size(rows), PATH_STEP)
    if has_reference:  # how far standing objects seem to travel shows how noisy the poses really are
        noise = NOISE_MARGIN * np.median(sigmas[is_old & ~was_moving])
        drives = distance > DRIVING_SPEED * seconds
        least_sigmas[drives] = min(noise, RELATIVE_SIGMAS)
        least_travel[drives] /= 3
    away = (distance > least_travel) & (sigmas > least_sigmas)
    away &= np.abs(offset) > least_travel / 3  # the mean follows at half the speed
    walked = away & (distance > WALKING_SPEED * seconds)
    significance = squared_mahalanobis(velocities, velocity_covariance)
    fast = (
        is_old
        & (speed > WALKING_SPEED)
        & (significance > np.where(speed > DRIVING_SPEED, DRIVING_SIGMAS, MOVING_SIGMAS) ** 2)
    )
    stopped = (speed < WALKING_SPEED / 2) & (eigenvalues(velocity_covariance)[1] < KNOWN_SPEED**2)
    table.moving[rows] = moving = fast | walked | (was_moving & ~stopped)
    rests = (seconds >= STANDING_SECONDS) & (distance < WALKING_SPEED * seconds)
    rests &= (speed < WALKING_SPEED) | (significance < DRIVING_SIGMAS**2)  # its neighbours may be moving with it
    table.standing[rows] = (table.standing[rows] | rests) & ~moving & ~away
    for row, point in zip(rows[moving].tolist(), xyz[moving].tolist(), strict=True):
        if row not in table.paths:
            table.paths[row] = [(table.since[row].item(), *table.xyz(np.array([row]))[0].tolist())]
        path = table.paths[row]
        if abs(complex(*point[:2]) - complex(*path[-1][1:3])) >= PATH_STEP:
            path.append((stamp, *point))
            if len(path) > MAX_PATH_POINTS:
                path[:] = path[::2]
    for row in rows[was_moving & ~moving].tolist():
        if len(table.paths.get(row, ())) < LEAST_PATH_POINTS:
            table.paths.pop(row, None)
    if len(started := rows[moving & ~was_moving]):
        same_place = np.append(started, np.flatnonzero(np.isin(table.parent, started)))
        table.parent[same_place[~table.continues[same_place]]] = -1
    table.forget_places(rows[moving | away], stamp)
