"""vrf demo"""

import argparse
import logging
from pathlib import Path

from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.ros.transport import select_dds
from vrf_perception.settings import whole_within

FLIGHT_FRAMES = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The node runs in a process of its own, on a private DDS domain that stays on this machine."
    parser.add_argument(
        "source", type=Path, nargs="?", help="a video or a folder of images (default: a rendered flight)"
    )
    parser.add_argument("-o", "--output", type=Path, help="the annotated .mp4 (default: a new file in demo/)")
    parser.add_argument("--frames", type=int, help=f"how many to play (default: {FLIGHT_FRAMES} of the flight, or all)")
    flight = parser.add_argument_group("rendered flight")
    flight.add_argument("--altitude", type=float, default=60, help="metres, 20 to 120 (default: %(default)s)")
    flight.add_argument(
        "--tilt", type=float, default=30, help="degrees from straight down, to 50 (default: %(default)s)"
    )
    add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    select_dds()
    from vrf_perception.media.sources import FrameSource, deferred_errors
    from vrf_perception.ros.tools.demo import run_demo
    from vrf_perception.simulation import Flight

    limit = None if args.frames is None else whole_within("--frames", args.frames, (1, 1_000_000))
    frames: Flight | FrameSource
    with deferred_errors() as on_error:
        if args.source:  # a video's lost frames fail the command; a folder's stray files are only named
            warn = logging.getLogger("vrf_perception").warning
            frames = FrameSource(args.source, warn if args.source.is_dir() else on_error)
        else:
            frames = Flight(limit or FLIGHT_FRAMES, altitude=args.altitude, tilt=args.tilt)
        print(run_demo(frames, detector_options(args), args.output, limit))
