"""The training images on the device: all of them, or a window that slides along the epochs' order."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from vrf_perception.datasets.records import Record
from vrf_perception.errors import ConfigError
from vrf_perception.media.images import read_image

STREAMING_WINDOW = 1024  # images in the cache when the data does not fit; more would only delay the start
READ_AHEAD = 128  # images that are being decoded ahead of need


def stored_sizes(records: Sequence[Record], long_side: float) -> np.ndarray:
    """[N, 2] each image's width and height in the image cache, which shrinks images and never enlarges them."""
    sizes = np.array([(record.width, record.height) for record in records], np.float64)
    return (sizes * np.minimum(1, long_side / sizes.max(1, keepdims=True))).round().clip(1).astype(np.int64)


def slots_within(memory: float, sizes: np.ndarray, batch: int, processes: int) -> int:
    """How many of its share of the images a process keeps on its device, given `memory` bytes."""
    each, share = 3 * int(sizes.prod(1).max()), math.ceil(len(sizes) / processes)
    if memory // each >= share:
        return share
    if memory // each < batch:
        raise ConfigError(f"one batch of images needs {batch * each / 2**30:.3f} GiB: raise --memory or lower --batch")
    return min(int(memory // each), STREAMING_WINDOW)


class ImageCache:
    """The images that it holds depend only on the step's number, so a resumed run samples the same ones.

    Attributes:
        pixels: [slots, bytes] uint8; each row starts with one BGR image.
        held: [slots] the index of the record in each row.
    """

    def __init__(
        self, records: Sequence[Record], sizes: np.ndarray, slots: int, seed: Sequence[int], device: torch.device
    ) -> None:
        self.records, self.sizes, self.seed = records, sizes, seed
        self.streams = slots < len(records)
        slots = min(slots, len(records))
        self.pixels = torch.zeros(slots, 3 * int(sizes.prod(1).max()), dtype=torch.uint8, device=device)
        self.held = np.zeros(slots, np.int64)
        self._loaded = 0  # the position in the stream of epochs up to which images have arrived
        self._reading: dict[int, Future[Tensor]] = {}
        self._orders: dict[int, np.ndarray] = {}
        self._readers = ThreadPoolExecutor(thread_name_prefix="read")

    def advance(self, step: int, batch: int, progress: bool = False) -> np.ndarray:
        """Brings in what the step needs, and returns the slots of its `batch` images in the epoch's order."""
        positions, slots = range(step * batch, (step + 1) * batch), len(self.held)
        end = max(slots, positions.stop) if self.streams else slots
        missing = range(max(self._loaded, end - slots), end)
        for position in tqdm(missing, "reading", unit=" images", leave=False, disable=None) if progress else missing:
            self._receive(position)
        self._loaded = end
        return np.array([position % slots if self.streams else self._record_at(position) for position in positions])

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def _receive(self, position: int) -> None:
        slots = len(self.held)
        last = position + min(READ_AHEAD, slots) if self.streams else min(position + READ_AHEAD, slots)
        for ahead in range(position + len(self._reading), last):
            self._reading[ahead] = self._readers.submit(self._read, self._record_at(ahead) if self.streams else ahead)
        image = self._reading.pop(position).result()
        self.pixels[position % slots, : len(image)].copy_(image, non_blocking=True)
        self.held[position % slots] = self._record_at(position) if self.streams else position

    def _record_at(self, position: int) -> int:
        epoch, place = divmod(position, len(self.records))
        if epoch not in self._orders:
            self._orders = {recent: order for recent, order in self._orders.items() if recent > epoch - 3}
            self._orders[epoch] = np.random.default_rng([0, epoch, *self.seed]).permutation(len(self.records))
        return int(self._orders[epoch][place])

    def _read(self, index: int) -> Tensor:
        path = self.records[index].path
        assert path is not None
        bgr = cv2.resize(read_image(path), tuple(self.sizes[index].tolist()), interpolation=cv2.INTER_AREA)
        image = torch.from_numpy(bgr).flatten()
        if not self.pixels.is_cuda:
            return image
        with torch.cuda.device(self.pixels.device):  # a new thread starts on the first GPU
            return image.pin_memory()
