"""The topic `objects` and `objects_file`, on a thread of their own so that a slow card delays no frame."""

import glob
import itertools
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from vrf_msgs.msg import MapObjectArray
from vrf_perception.errors import ConfigError
from vrf_perception.geo import ObjectMap
from vrf_perception.geo.objects.geojson import read_geojson, write_geojson
from vrf_perception.messages.writing import serialize_objects
from vrf_perception.ros.messages import LATCHED_QOS, make_header
from vrf_perception.ros.topics import Topics
from vrf_perception.threads import supervised

PERIOD = 1.0  # s between two lists, at least
BYTES_A_SECOND = 100_000  # on the topic, which is 900 objects. A longer list goes out less often, so its cost is level.


class ObjectsOutput:
    """Publishes and saves the list whenever it has changed, until `close`.

    Args:
        threshold: gives the lowest score to list.

    Attributes:
        listed: the length of the latest list.
        problem: why that list was not saved or published, if it was not.
    """

    def __init__(self, topics: Topics, objects: ObjectMap, file: str | None, threshold: Callable[[], float]) -> None:
        self.objects, self._threshold, self.listed, self.problem = objects, threshold, 0, ""
        self._file = None if file is None else Path(file).expanduser().resolve()
        self._active, self._publishing = False, threading.Lock()
        self._sent: tuple[int, float, bool] | None = None
        self._size = 0  # bytes of the latest message
        if self._file is not None:
            self._continue(self._file)
        self._publisher = topics.publisher(MapObjectArray, "objects", LATCHED_QOS)
        self._closing = threading.Event()
        self._thread = supervised("objects", self._run, self._on_fault)

    def set_active(self, active: bool) -> None:
        """While the node is not active, the list is saved but not published."""
        with self._publishing:
            self._active = active

    def close(self) -> None:
        """Saves what the last frames added."""
        self._closing.set()
        self._thread.join()

    def _continue(self, file: Path) -> None:
        """Takes up the file's objects. Those without a fix cannot be placed again, so their file is set aside."""
        try:
            for draft in file.parent.glob(f".{glob.escape(file.stem)}.{'[0-9a-f]' * 8}{glob.escape(file.suffix)}"):
                draft.unlink()  # left by a power cut
            if file.exists() and file.stat().st_size:
                earlier = read_geojson(file)
                has_fix = np.isfinite(earlier.geodetic[:, 0])
                if not has_fix.all():
                    names = (file.with_name(f"{file.stem}.{number}{file.suffix}") for number in itertools.count(1))
                    file.rename(next(name for name in names if not name.exists()))
                if has_fix.any():
                    self.objects.restore(earlier[has_fix])
            write_geojson(file, self.objects.objects())
        except OSError as error:
            raise ConfigError(f"objects_file {file} cannot be used: {error.strerror}") from None

    def _on_fault(self, fault: str) -> None:
        self.problem = fault

    def _run(self) -> None:
        closing, wait = False, 0.0
        while not closing:
            closing, self._size = self._closing.wait(wait), 0
            if (state := (self.objects.version, self._threshold(), self._active)) != self._sent and state[0]:
                try:
                    self._send(state[1])
                    self._sent, self.problem = state, ""
                except Exception as error:  # such as a full card; the next period tries again
                    self.problem = f"the list was not saved or published: {error}"
            wait = max(PERIOD, self._size / BYTES_A_SECOND)

    def _send(self, threshold: float) -> None:
        objects = self.objects.objects(threshold)
        nanoseconds = max(round(self.objects.stamp * 1e9), 0)  # a camera's delay may reach back before simulated time
        message = serialize_objects(make_header(nanoseconds, self.objects.world_frame), objects)
        self.listed, self._size = len(objects), len(message)
        try:
            with self._publishing:
                if self._active:
                    self._publisher.publish(message)
        finally:
            if self._file is not None:
                write_geojson(self._file, objects)
