"""vrf survey"""

import argparse
import logging
from collections import Counter
from pathlib import Path

from vrf_perception.cli.options import DETECTOR_OPTIONS, add_detector_options, add_settings, given_settings
from vrf_perception.settings import Settings
from vrf_perception.survey import Supplied, survey
from vrf_perception.survey.recording import COURSE, DEFAULT_RATE
from vrf_perception.survey.verifying import UNVERIFIED

GROUND = ("terrain", "ground_height", "ground_std", "min_depression", "object_threshold")
BAG = (
    *("image_topic", "camera_info_topic", "pose_topic", "fix_topic", "range_topic", "gimbal_topic"),
    *("attitude_topic", "autopilot"),
    *("camera_mount", "mount_reference", "world_frame", "body_frame", "rotation", "camera_calibration", "stamp_offset"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without --tiles, their number is chosen from the ground resolution."
    parser.add_argument("source", type=Path, help="a folder of geotagged photos, a DJI video beside its SRT, or a bag")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER", help="a new folder")
    parser.add_argument("--rate", default=DEFAULT_RATE, help="frames a second to use of a video or a bag (default: 5)")
    lacking = parser.add_argument_group("what the files lack")
    lacking.add_argument("--fov", help="the field of view across the picture's width, in degrees")
    lacking.add_argument("--pitch", type=float, help="the camera's degrees down from level; 90 is straight down")
    lacking.add_argument("--heading", help=f"its degrees clockwise from north, or {COURSE} if it faced the way it flew")
    lacking.add_argument("--height", help="its metres above the ground at the first picture")
    lacking.add_argument(
        "--takeoff", nargs=2, type=float, metavar=("LATITUDE", "LONGITUDE"), help="the take-off point, for --terrain"
    )
    add_settings(parser.add_argument_group("the ground and its objects"), GROUND)
    add_settings(parser.add_argument_group("bags; a topic that is not named is found by its type"), BAG)
    add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    settings = Settings(**given_settings(args, (*GROUND, *BAG, *DETECTOR_OPTIONS)))
    supplied = Supplied(
        args.fov, args.pitch, args.heading, args.height, args.takeoff and tuple(args.takeoff), args.rate
    )
    notes: list[str] = []

    def show(note: str) -> None:
        notes.append(note)
        logging.getLogger("vrf_perception").warning(note)

    objects = survey(args.source, args.output, settings, supplied, choose_tiles=args.tiles is None, on_note=show)
    warning = f"; {UNVERIFIED}" if any(note.startswith(UNVERIFIED) for note in notes) else ""
    counts = ", ".join(f"{name} {count}" for name, count in Counter(objects.classes).most_common())
    print(f"{len(objects)} objects{f' ({counts})' if counts else ''}{warning}: open {args.output / 'map.html'}")
