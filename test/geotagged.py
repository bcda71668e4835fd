"""Photos with DJI's tags, of coloured squares at known places. The geometry is worked out here, without `geo`."""

import io

import cv2
import numpy as np
import PIL.Image
import pymap3d
from blob_node import BlobDetector

HOME = (46.84, -91.99)
WIDTH, HEIGHT, FOCAL = 400, 300, 277.33  # 24 mm equivalent
FOV = np.degrees(2 * np.arctan(WIDTH / 2 / FOCAL))
RED, GREEN = (0, 0, 230), (0, 200, 0)
THINGS = [(-3, 20, RED), (0, 21, RED), (4, 19, RED), (12, 30, GREEN)]  # east, north and colour
MIDDLE = (WIDTH / 2, HEIGHT / 2, 1)
TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).normal(9, 16, (128, 128)), None, 1)


def degrees(east, north):
    return tuple(map(float, pymap3d.enu2geodetic(east, north, 0, *HOME, 0)[:2]))


def metres(latitude, longitude):
    return np.stack(pymap3d.geodetic2enu(latitude, longitude, 0, *HOME, 0)[:2], -1)


def picture(east, north, height=40, heading=0, pitch=90, things=THINGS, textured=False):
    """Squares of 1.6 m, half a metre above the ground. A texture is too dark for the detector of blobs."""
    heading, pitch = np.radians([heading, pitch])
    forward = np.array([np.sin(heading) * np.cos(pitch), np.cos(heading) * np.cos(pitch), -np.sin(pitch)])
    right = np.array([np.cos(heading), -np.sin(heading), 0])
    bgr = np.full((HEIGHT, WIDTH, 3), 10, np.uint8)
    if textured:  # 128 m square round the things, in cells of a metre
        axes = np.array([FOCAL * right, FOCAL * np.cross(forward, right), [0, 0, 0]]) + np.outer(MIDDLE, forward)
        to_pixels = axes @ [[1, 0, -64 - east], [0, 1, -44 - north], [0, 0, -height]]
        bgr[:] = cv2.warpPerspective(TEXTURE, to_pixels, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC).clip(0, 17)[..., None]
    for x, y, colour in things:
        ray = np.array([x - east, y - north, 0.5 - height])
        u, v, half = FOCAL * np.array([ray @ right, ray @ np.cross(forward, right), 0.8]) / (ray @ forward)
        left, top = round(u + WIDTH / 2 - half), round(v + HEIGHT / 2 - half)
        if left > 0 and top > 0:
            bgr[top : top + round(2 * half), left : left + round(2 * half) + 1] = colour
    return bgr


def write_photo(
    path, east, north, heading=0, pitch=90, second=0, bgr=None, error=(0, 0), exif=(), thumbnail=None, **xmp
):
    """An `xmp` or `exif` value of None leaves that tag out. `error` is the receiver's, in metres."""
    bgr = picture(east, north, 40, heading, pitch) if bgr is None else bgr
    tags, (latitude, longitude) = PIL.Image.Exif(), degrees(east + error[0], north + error[1])
    photo = {36867: f"2024:05:01 10:{second // 60:02d}:{second % 60:02d}", 41989: 24} | dict(exif)
    tags[0x0112], tags[0x0131] = photo.pop(0x0112, 1), photo.pop(0x0131, "v01.23")  # orientation and software
    tags[0x8769] = {tag: value for tag, value in photo.items() if value is not None}
    tags[0x8825] = {1: "N", 2: _sexagesimal(latitude), 3: "W", 4: _sexagesimal(-longitude), 5: b"\0", 6: 240.0}
    usual = {"RelativeAltitude": "+40.00", "GimbalYawDegree": heading, "GimbalPitchDegree": -pitch}
    fields = " ".join(f'drone-dji:{name}="{value}"' for name, value in (usual | xmp).items() if value is not None)
    block = tags.tobytes() + (b"" if thumbnail is None else cv2.imencode(".jpg", thumbnail)[1].tobytes())
    segment = f"http://ns.adobe.com/xap/1.0/\0<x:xmpmeta><rdf:Description {fields}/></x:xmpmeta>".encode()
    PIL.Image.fromarray(bgr[..., ::-1]).save(file := io.BytesIO(), "JPEG", exif=block, quality=100, subsampling=0)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        file.getvalue().replace(block, block + b"\xff\xe1" + (len(segment) + 2).to_bytes(2, "big") + segment)
    )
    return path


def write_flight(folder, **tags):
    """North along one line and back along another, with the way back recorded 4 m too far east."""
    for index, (east, north, heading) in enumerate([(0, 15, 0), (0, 25, 0), (8, 25, 180), (8, 15, 180)]):
        write_photo(folder / f"DJI_{index}.JPG", east, north, heading, second=7 * index, error=(east / 2, 0), **tags)
    return folder


def detector_of(*class_names):
    """The detector of blobs, with other names for blue, green and red."""

    def make(**settings):
        detector = BlobDetector(**settings)
        detector.class_names = class_names
        return detector

    return make


def _sexagesimal(angle):
    return float(int(angle)), float(int(angle * 60 % 60)), round(angle * 3600 % 60, 5)
