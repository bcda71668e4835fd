import sys
from pathlib import Path

import numpy as np
import pymap3d
import pytest
import rasterio
import rasterio.warp
from rasterio.transform import Affine

from vrf_perception import Detections, Settings
from vrf_perception.errors import ConfigError
from vrf_perception.geo import Anchor, Camera, Ground, Locator, Pose, Terrain, Vehicle, camera_pose

HOME = (40.7, -74.2)  # the world's origin
ANCHOR = Anchor(np.zeros(3), *HOME, 100.0)
CAMERA = Camera(np.array([[1000, 0, 639.5], [0, 1000, 359.5], [0, 0, 1]]), 1280, 720)
MIDDLE = Detections([[635, 355, 645, 365]], [[0.9]], [1])
FOOT = 0.3048


def ramp(east, north):
    return 100 + 0.1 * east + 0.05 * north


def write(path, height=ramp, crs="EPSG:32618", cell=2.0, cells=300, turn=0, unit=1.0, band=None, **profile):
    """A square round `HOME`, with the heights that a function of east and north gives. `cell` is in the CRS's unit."""
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", crs, [HOME[1]], [HOME[0]])
    matrix = np.eye(3)
    matrix[:2, :2] = Pose.from_angles((0, 0, 0), yaw=turn).rotation[:2, :2] * (cell, -cell)
    matrix[:2, 2] = (x, y) - matrix[:2, :2].sum(1) * cells / 2
    centres = matrix[:2, :2] @ (np.indices((cells, cells))[::-1].reshape(2, -1) + 0.5) + matrix[:2, 2:]
    longitudes, latitudes = np.array(rasterio.warp.transform(crs, "EPSG:4326", *centres))
    heights = height(*pymap3d.geodetic2enu(latitudes, longitudes, 0, *HOME, 0)[:2]).reshape(cells, cells) / unit
    profile = {"count": 1, "dtype": "float32", "crs": crs, "transform": Affine(*matrix[:2].ravel())} | profile
    with rasterio.open(path, "w", "GTiff", cells, cells, **profile) as file:
        file.write(heights.astype(profile["dtype"]), 1)
        for name, value in (band or {}).items():
            setattr(file, name, [value])
    return path


def seen(ground, pitch=45, position=(0, 0, 60), tilt_std=0.0):
    """The target in the middle of the picture of a camera that faces east."""
    body = Pose(np.array(position, float), covariance=np.diag(np.radians([0, 0, 0, tilt_std, tilt_std, 0]) ** 2))
    pose = camera_pose(body, Pose.from_angles((0, 0, 0), pitch=pitch))
    targets = Locator(["car"]).locate(MIDDLE, 0, CAMERA, pose, ground)
    return targets.positions[0], np.sqrt(targets.position_covariances[0].diagonal())


def ground_of(path):
    return Terrain(path).ground(ANCHOR, np.array([0, 0, 60.0]), 0)


def flying(position=(0, 0, 60), altitude=500.0, fix=True, **settings):
    vehicle = Vehicle(Settings(**settings))
    vehicle.add_pose(1, position, (0, 0, 0, 1))
    if fix:
        vehicle.add_fix(1, *ANCHOR.to_geodetic(np.array([position], float))[0, :2], altitude)
    return vehicle


ON_RAMP = pytest.approx((59.25 / 1.1, 0, 5.925 / 1.1), abs=0.05)  # where a ray at 45° is 0.75 m above it


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"crs": "EPSG:4326", "cell": 1 / 3600, "cells": 40},
        {"crs": "EPSG:3857"},
        {"turn": 30},
        {"cell": 0.24, "cells": 500, "tiled": True, "compress": "deflate"},
        {"crs": "EPSG:2263", "cell": 6, "unit": FOOT},  # a state plane in feet
        {"crs": "EPSG:2263", "cell": 6, "band": {"units": "metre"}},
        {"crs": "EPSG:26918+6360", "unit": FOOT},  # metres across, and feet up
        {"unit": FOOT, "band": {"units": "ft"}},
        {"dtype": "int16", "unit": 0.01, "band": {"scales": 0.01}},
    ],
    ids=str,
)
def test_every_projection_and_unit_gives_the_same_place(tmp_path, kind):
    assert seen(ground_of(write(tmp_path / "höhe 1.tif", **kind)))[0] == ON_RAMP


def test_an_srtm_tile_is_placed_by_its_name(tmp_path):
    heights = np.add.outer(np.arange(1201), np.zeros(1201)).astype(">i2")  # a metre higher with each row southwards
    heights[600, 600] = -32768
    heights.tofile(tmp_path / "N40W075.hgt")
    found = Terrain(tmp_path / "N40W075.hgt").heights([40.7, 40.5, 41.5], [-74.2, -74.5, -74.2])
    assert found == pytest.approx([360, np.nan, np.nan], abs=1e-3, nan_ok=True)
    with pytest.raises(ConfigError, match="its own name"):
        Terrain((tmp_path / "N40W075.hgt").rename(tmp_path / "site.hgt"))


def test_a_huge_file_is_read_only_where_it_is_needed(tmp_path):
    (x,), (y,) = rasterio.warp.transform("EPSG:4326", "EPSG:32618", [HOME[1]], [HOME[0]])
    profile = {"crs": "EPSG:32618", "transform": Affine(1, 0, x - 50_000, 0, -1, y + 50_000), "dtype": "float32"}
    with rasterio.open(
        tmp_path / "40GB.tif", "w", "GTiff", 10**5, 10**5, 1, tiled=True, sparse_ok=True, **profile
    ) as file:
        file.write(np.full((400, 400), 90, np.float32), 1, window=((49_800, 50_200), (49_800, 50_200)))
    assert seen(ground_of(tmp_path / "40GB.tif"))[0] == pytest.approx((69.25, 0, -10), abs=0.01)


def test_a_ray_stops_at_its_first_hit_and_is_in_doubt_if_it_grazes_a_ridge(tmp_path):
    ground = ground_of(write(tmp_path / "ridge.tif", lambda east, _: 100 + 30 * (np.abs(east - 40) < 10), cell=1))
    assert seen(ground, 40)[0] == pytest.approx((29.25 / np.tan(np.radians(40)), 0, 30), abs=0.05)
    (place, std), (_, clear_std) = seen(ground, 29.5, tilt_std=1), seen(ground, 25, tilt_std=1)
    assert place[2] == pytest.approx(0, abs=0.01) and std[2] > 10 and clear_std[2] < 1


def test_a_coarse_or_steep_terrain_is_less_certain(tmp_path):
    def std(cell, slope):
        path = write(tmp_path / f"{cell}-{slope}.tif", lambda _, north: 100 + slope * north, cell=cell, cells=150)
        return seen(ground_of(path))[1][2]

    assert std(1, 0) == pytest.approx(0.4, abs=0.01) and std(30, 0) == pytest.approx(3.3, abs=0.01)
    assert std(30, 0.3) > 1.5 * std(30, 0)


@pytest.mark.parametrize(("void", "nodata"), [(np.nan, None), (0, 0), (-9999, None), (3e38, None)])
def test_a_ray_into_a_void_is_placed_on_the_surroundings_and_is_unsure(tmp_path, void, nodata):
    path = write(tmp_path / "void.tif", lambda east, _: np.where(np.abs(east - 70) < 10, void, 90), nodata=nodata)
    place, std = seen(ground_of(path))
    assert place == pytest.approx((69.25, 0, -10), abs=0.01) and std[2] >= 15
    assert seen(ground_of(path), 30)[1][2] < 1  # this one passes over the void


def test_a_ray_that_leaves_the_tile_is_unsure(tmp_path):
    assert seen(ground_of(write(tmp_path / "small.tif", cells=40)))[1][2] >= 15


@pytest.mark.parametrize("altitude", [160, 127, np.nan])
def test_the_terrain_is_tied_to_take_off_whatever_the_fix_s_datum(tmp_path, altitude):
    place, std = seen(flying(altitude=altitude, terrain=write(tmp_path / "ramp.tif")).ground(1))
    assert place == ON_RAMP and std[2] < 1.5


def test_a_given_height_or_a_range_ties_it_instead(tmp_path):
    path = write(tmp_path / "ramp.tif")
    assert seen(flying(terrain=path, ground_height=-20).ground(1), 90)[0][2] == pytest.approx(-20, abs=0.01)
    vehicle = flying((100, 0, 60), terrain=path, range_topic="range")
    vehicle.add_range(1, 40)
    assert seen(vehicle.ground(1), 90)[0][2] == pytest.approx(10, abs=0.05)


def test_with_take_off_outside_the_terrain_the_fix_s_altitude_is_used_and_doubted(tmp_path):
    path = write(tmp_path / "far.tif", lambda east, _: np.where(east > 50, 90, np.nan))
    place, std = seen(flying((150, 0, 60), 160, terrain=path).ground(1), 90, (150, 0, 60))
    assert place[2] == pytest.approx(-10, abs=0.01) and std[2] >= 30
    assert flying((150, 0, 60), np.nan, terrain=path).ground(1).source == "assumed"


def test_without_a_fix_or_far_from_the_terrain_the_ground_is_unknown(tmp_path):
    path = write(tmp_path / "ramp.tif", cells=40)
    assert flying(terrain=path, fix=False).ground(1) == Ground(0, 15, assumed=True)
    assert flying((1000, 0, 60), terrain=path).ground(1) == Ground(0, 35, assumed=True)
    assert np.isnan(Terrain(path).heights([0, -40.7], [15, 105.8])).all()


def test_a_given_height_or_deviation_is_a_fixed_plane():
    assert flying(ground_height=-3).ground(1) == Ground(-3, 0.5)
    assert flying(ground_std=2).ground(1) == Ground(0, 2)


def test_ranges_that_were_not_asked_for_are_used_while_they_last():
    vehicle, given = flying(), flying(ground_height=-3)
    for each in (vehicle, given):
        each.add_range(1, 40)
    vehicle.add_pose(3, (0, 0, 60), (0, 0, 0, 1))
    assert (vehicle.ground(1), given.ground(1)) == (Ground(20, 0.5, measured=True), Ground(-3, 0.5))
    assert vehicle.ground(3).assumed


def cut_short(path):
    path.write_bytes(write(path).read_bytes()[:100_000])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "is not a file"),
        (Path.mkdir, "is not a file"),
        (Path.touch, "is not a whole GeoTIFF"),
        (lambda path: path.write_text("<html>Log in</html>"), "is not a whole GeoTIFF"),
        (cut_short, "is not a whole GeoTIFF"),
        (lambda path: write(path, cells=9, transform=Affine.identity()), "does not say where"),
        (lambda path: write(path, crs="EPSG:4326", cell=1e-4, transform=Affine(1, 0, 5e5, 0, -1, 4e6)), "not on Earth"),
        (lambda path: write(path, cells=9, dtype="uint8", count=3), "a picture, not heights"),
        (lambda path: write(path, cells=9, band={"units": "degC"}), "neither metres nor feet"),
    ],
)
def test_a_bad_file_is_one_line_at_the_start(tmp_path, make, cause):
    make(tmp_path / "bad.tif")
    with pytest.raises(ConfigError, match=cause) as refusal:
        flying(terrain=tmp_path / "bad.tif")
    assert "bad.tif" in str(refusal.value) and "\n" not in str(refusal.value)


def test_without_rasterio_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio.warp", None)
    with pytest.raises(ConfigError, match=r"terrain needs rasterio: .*install"):
        Terrain("any.tif")
