"""Plans each step's canvases on the host: which images, where, in what colours, and the boxes that result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vrf_perception.datasets.records import REGION
from vrf_perception.evaluation.protocols.matching import places
from vrf_perception.networks.grid import STRIDES
from vrf_perception.training.annotations import Annotations, looks_top_down
from vrf_perception.training.batch import Batch, BatchTargets, MosaicLayout
from vrf_perception.training.image_cache import ImageCache
from vrf_perception.training.recipe import Recipe

MIN_VISIBLE = 0.3  # of an object's area; a smaller remnant is background
IS_SECOND = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)  # for each tile, along x and y


class Tiles(NamedTuple):
    """Arrays [B, 4, ...]. A point p of an image, in fractions and swapped if `turned`, lands at origin + extent * p."""

    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    extent: np.ndarray  # negative where mirrored
    turned: np.ndarray


class Mosaic:
    """The first tile of each canvas follows the epoch's order. The other three are drawn from the image cache."""

    def __init__(self, cache: ImageCache, recipe: Recipe, seed: Sequence[int]) -> None:
        self.cache, self.recipe, self.seed = cache, recipe, seed
        self.canvas = np.array(recipe.canvas_size)
        self.annotations = Annotations(cache.records, recipe.ignored_regions == "skip")
        self.turn_chance = np.full(len(cache.records), recipe.turn)
        if recipe.turn_top_down > recipe.turn:
            self.turn_chance[[looks_top_down(record) for record in cache.records]] = recipe.turn_top_down
        tiles = (4 if recipe.mosaic else 1) * (2 if recipe.mixup else 1)
        self.capacity = int(np.clip(tiles * self.annotations.counts.max(), 1, recipe.max_objects))

    def batch(self, step: int, done: float) -> Batch:
        """The batch of a step, when the share `done` of the budget is spent."""
        recipe, count = self.recipe, self.recipe.batch
        rng = np.random.default_rng([1, step, *self.seed])
        calm = done > 1 - recipe.calm_share
        slots, aim = self._draw_images(self.cache.advance(step, count), rng)
        images = self.cache.held[slots]
        tiles = self._place(images, aim, 0.0 if calm else recipe.mosaic, rng)
        mixed = rng.random(count) < (0 if calm or count == 1 else recipe.mixup)

        stored = self.cache.sizes[images]
        scale = tiles.extent / _swapped(stored, tiles.turned)
        layout = MosaicLayout(
            torch.from_numpy(slots),
            _floats(tiles.high[:, 0]),
            _floats(np.concatenate((tiles.origin, scale, stored, tiles.turned), -1)),
            _floats(_colours(count, recipe.colour * (0.3 if calm else 1), rng)),
            _floats(mixed * rng.uniform(0.4, 0.6, count)),
        )
        origin, noise = rng.uniform(-128, 896, (count, 1, 2)), rng.random((count, 2 * recipe.denoising_pairs, 6))
        return Batch(layout, self._targets(images, tiles, mixed, rng), _floats(origin), _floats(noise))

    def _draw_images(self, first: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Slots [B, 4], and the point [B, 4, 2] of each image that must be in view; NaN where any will do."""
        slots = rng.integers(len(self.cache.held), size=(len(first), 4))
        slots[:, 0] = first
        aim = np.full((*slots.shape, 2), np.nan)
        aimed = rng.random(slots.shape) < self.recipe.rare_classes * (np.arange(4) > 0)
        if aimed.any():
            slots[aimed], aim[aimed] = self.annotations.draw_rare(self.cache.held, int(aimed.sum()), rng)
        return slots, aim

    def _place(self, images: np.ndarray, aim: np.ndarray, mosaic: float, rng: np.random.Generator) -> Tiles:
        count, recipe = len(images), self.recipe
        split = (self.canvas * rng.uniform(0.2, 0.8, (count, 1, 2))).round()
        split = np.where(rng.random((count, 1, 1)) < mosaic, split, self.canvas)
        low, high = np.where(IS_SECOND, split, 0), np.where(IS_SECOND, self.canvas, split)

        free = (rng.random(images.shape) < self.turn_chance[images])[..., None]  # takes any of a square's symmetries
        turned = free & (rng.random(free.shape) < 0.5)
        mirrored = rng.random((count, 4, 2)) < np.where(free, 0.5, (recipe.flip, 0))

        size = _swapped(self.cache.sizes[images], turned)
        zoom = recipe.zoom[0] * (recipe.zoom[1] / recipe.zoom[0]) ** rng.random((count, 1, 1))
        zoom = zoom * _factors(0.2 * mosaic, (count, 4, 1), rng) * _factors(0.08 * mosaic, (count, 4, 2), rng)
        extent = size / size.max(-1, keepdims=True) * recipe.resolution * zoom

        aim = _swapped(aim, turned)
        aimed_at = low + (high - low) * rng.uniform(0.2, 0.8, aim.shape) - np.where(mirrored, 1 - aim, aim) * extent
        origin = np.where(np.isnan(aim), low + rng.random(aim.shape) * (high - extent - low), aimed_at)
        origin = origin.clip(np.minimum(low, high - extent), np.maximum(low, high - extent))
        return Tiles(low, high, origin + mirrored * extent, np.where(mirrored, -extent, extent), turned)

    def _targets(self, images: np.ndarray, tiles: Tiles, mixed: np.ndarray, rng: np.random.Generator) -> BatchTargets:
        count = len(images)
        rows, tile = self.annotations.rows(images.ravel())
        low, high, origin, extent, turned = (part.reshape(4 * count, -1).take(tile, 0) for part in tiles)
        boxes, labels = self.annotations.boxes.take(rows, 0), self.annotations.labels[rows]
        a, b = (origin + extent * _swapped(corner, turned) for corner in (boxes[:, :2], boxes[:, 2:]))
        first, last = np.minimum(a, b).clip(low, high), np.maximum(a, b).clip(low, high)
        (width, height), (full_width, full_height) = (last - first).T, np.abs(b - a).T
        visible = (width * height > MIN_VISIBLE * full_width * full_height) | (labels == REGION)
        kept = np.flatnonzero(visible & (width > 1) & (height > 1))

        canvas = tile[kept] // 4
        again = mixed[(canvas + 1) % count]
        kept, canvas = np.concatenate((kept, kept[again])), np.concatenate((canvas, (canvas[again] + 1) % count))
        order = np.argsort(canvas + (rng.random(len(kept)) + (labels[kept] == REGION)) / 2)  # shuffled, regions last
        kept, canvas = kept[order], canvas[order]
        return self._padded(np.concatenate((first[kept], last[kept]), 1), labels[kept], canvas, count)

    def _padded(self, boxes: np.ndarray, labels: np.ndarray, canvas: np.ndarray, count: int) -> BatchTargets:
        """Objects beyond the capacity become ignored areas, so that they are not trained as background."""
        place = places(canvas)
        taught = (labels != REGION) & (place < self.capacity)
        table = np.zeros((count, self.capacity, 6), np.float32)
        table[canvas[taught], place[taught]] = np.column_stack((boxes, labels, taught))[taught]
        ignored = np.zeros((count, *(self.canvas[::-1] // STRIDES[0])), bool)
        cells = boxes[~taught] / STRIDES[0]
        spans = np.column_stack((canvas[~taught], np.floor(cells[:, :2]), np.ceil(cells[:, 2:]))).astype(int)
        for index, left, top, right, bottom in spans.tolist():
            ignored[index, top:bottom, left:right] = True
        padded = torch.from_numpy(table)
        return BatchTargets(
            padded[..., :4].contiguous(), padded[..., 4].long(), padded[..., 5] > 0, torch.tensor(ignored)
        )


def _colours(count: int, amount: float, rng: np.random.Generator) -> np.ndarray:
    brightness, saturation, gamma = (_factors(spread * amount, (count, 4, 1), rng) for spread in (0.33, 0.56, 0.23))
    return np.concatenate((brightness * _factors(0.065 * amount, (count, 4, 3), rng), saturation, gamma), -1)


def _factors(spread: float, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(-spread, spread, shape))


def _swapped(xy: np.ndarray, turned: np.ndarray) -> np.ndarray:
    return np.where(turned, xy[..., ::-1], xy)


def _floats(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
