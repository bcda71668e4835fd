"""Reads heights from a GeoTIFF or an SRTM tile, a block at a time, so that the file's size does not matter."""

import functools
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pymap3d
from scipy.ndimage import map_coordinates

from vrf_perception.errors import ConfigError, first_line
from vrf_perception.installing import how_to_install

FINEST_CELL = 0.5  # m; a finer file is thinned to about this, since no pose places a ray more exactly
BLOCK = 128  # cells along the side of what is read at once
BLOCKS_KEPT = 512  # 34 MB
REAL_HEIGHTS = (-500.0, 9000.0)  # m; other values are voids that the file does not declare, such as -9999
FOOT = 0.3048  # m; the US survey foot differs by 2 mm in a kilometre


class ElevationFile:
    """A grid of heights in metres. Places in it are (column, row), with the centres of cells at whole numbers.

    Attributes:
        cell: the longer side of a cell, in metres.
    """

    def __init__(self, path: str | Path) -> None:
        try:
            import rasterio.warp
        except ModuleNotFoundError:
            raise ConfigError(f"terrain needs rasterio: {how_to_install('rasterio', 'terrain')}") from None
        from rasterio._err import CPLE_BaseError

        self._rasterio, self._wgs84 = rasterio, rasterio.crs.CRS.from_epsg(4326)
        self._errors = (rasterio.errors.RasterioError, OSError, CPLE_BaseError)
        self._block = functools.lru_cache(BLOCKS_KEPT)(self._read_block)
        path = Path(path).expanduser()
        try:
            with rasterio.Env():  # which keeps GDAL's own messages off the terminal
                self._file = file = self._open(path)
                last_pixel = (file.height - 1, file.height), (file.width - 1, file.width)
                file.read(1, window=last_pixel)  # fails if the file was cut short
                self._metres, sides = _metres_a_unit(file), self._pixel_sides()
        except self._errors as error:
            cause = first_line(error.__cause__ or error)
            raise ConfigError(f"terrain {path} is not a whole GeoTIFF or SRTM tile: {cause}") from None
        self._thinning = max(int(FINEST_CELL / sides.max()), 1)
        self._size = np.maximum(np.array([file.width, file.height]) // self._thinning, 1)
        self.cell = float(sides.max()) * self._thinning

    def places(self, latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
        """[N, 2], which are NaN where the file's projection does not reach."""
        try:
            x, y = np.array(self._rasterio.warp.transform(self._wgs84, self._file.crs, longitudes, latitudes))
        except self._errors:
            return np.full((len(latitudes), 2), np.nan)
        if self._file.crs.is_geographic:  # a file may count longitude from 0 to 360
            middle = (self._file.bounds.left + self._file.bounds.right) / 2
            x = (x - middle + 180) % 360 - 180 + middle
        projected = np.nan_to_num(np.column_stack([x, y, np.ones(len(x))]), nan=np.nan, posinf=np.nan, neginf=np.nan)
        return projected @ np.reshape((~self._file.transform)[:6], (2, 3)).T / self._thinning - 0.5

    def heights(self, places: np.ndarray) -> np.ndarray:
        """[...] interpolated at places [..., 2]; NaN outside the file and beside a void."""
        heights = np.full(places.shape[:-1], np.nan)
        inside = ((places >= -0.5) & (places <= self._size - 0.5)).all(-1)
        cells = places[inside].clip(0, self._size - 1)
        blocks = (cells // BLOCK).astype(np.int64)
        numbers, found = blocks[:, 1] * self._size[0] + blocks[:, 0], np.empty(len(cells))
        for first in np.unique(numbers, return_index=True)[1]:
            rows = numbers == numbers[first]
            within = (cells[rows] - blocks[first] * BLOCK).T[::-1]
            found[rows] = map_coordinates(self._block(*blocks[first].tolist()), within, order=1, mode="nearest")
        heights[inside] = found
        return heights

    def _open(self, path: Path) -> Any:
        if not path.is_file():
            raise ConfigError(f"terrain {path} is not a file")
        is_srtm = ".hgt" in path.name.lower()
        if is_srtm and not re.match(r"[ns]\d\d[ew]\d\d\d", path.name.lower()):
            raise ConfigError(f"terrain {path} needs its own name, such as N41E012.hgt, which says where the tile is")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._rasterio.errors.NotGeoreferencedWarning)
            file = self._rasterio.open(path.resolve(), driver="SRTMHGT" if is_srtm else "GTiff")
            if not file.crs or not (file.crs.is_geographic or file.crs.is_projected) or file.transform.is_identity:
                raise ConfigError(f"terrain {path} does not say where on Earth it is: it lacks a projection or origin")
        if file.dtypes[0] == "uint8" or (file.count >= 3 and "int" in file.dtypes[0]):
            raise ConfigError(f"terrain {path} holds a picture, not heights: give an elevation model, such as a DSM")
        return file

    def _pixel_sides(self) -> np.ndarray:
        """[2] in metres, in the middle of the file."""
        file = self._file
        pixels = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1]]) + np.array([file.width / 2, file.height / 2, 0])
        x, y = np.reshape(file.transform[:6], (2, 3)) @ pixels.T
        longitudes, latitudes = np.array(self._rasterio.warp.transform(file.crs, self._wgs84, x, y))
        if not (np.abs(latitudes) <= 90).all():
            raise ConfigError(f"terrain {file.name} is not on Earth: its projection does not fit its coordinates")
        corners = np.column_stack(pymap3d.geodetic2ecef(latitudes, longitudes, np.zeros(3)))
        return np.linalg.norm(corners[1:] - corners[0], axis=1)

    def _read_block(self, column: int, row: int) -> np.ndarray:
        """It overlaps the next blocks by one cell, for interpolation. A damaged block is a void."""
        start = np.array([row, column]) * BLOCK
        stop = np.minimum(start + BLOCK + 1, self._size[::-1])
        window = tuple(map(tuple, (np.column_stack([start, stop]) * self._thinning).tolist()))
        shape = tuple((stop - start).tolist())
        try:
            stored = self._file.read(1, window=window, out_shape=shape, masked=True).astype(float).filled(np.nan)
        except self._errors:
            return np.full(shape, np.nan)
        heights = (stored * self._file.scales[0] + self._file.offsets[0]) * self._metres
        return np.where((heights > REAL_HEIGHTS[0]) & (heights < REAL_HEIGHTS[1]), heights, np.nan).astype(np.float32)


def _metres_a_unit(file: Any) -> float:
    """The unit is the band's, or else that of the vertical reference system, or else that of the projection."""
    unit = (file.units[0] or "").strip().lower()
    if not unit:
        if vertical := re.search(r'VERT_?C.*UNIT\["[^"]*",([\d.]+)', file.crs.to_wkt()):
            return float(vertical[1])
        return file.crs.linear_units_factor[1] if file.crs.is_projected else 1.0
    if re.search("ft|foot|feet", unit):
        return FOOT
    if re.match(r"m$|met(er|re)", unit):
        return 1.0
    raise ConfigError(f"terrain {file.name} has heights in {unit!r}, which is neither metres nor feet")
