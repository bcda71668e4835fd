"""vrf detect"""

import argparse
import sys
from pathlib import Path

from vrf_perception.cli.options import add_detector_options, detector_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Standard output gets one line of JSON a frame."
    parser.add_argument("source", type=Path, help="an image, a folder of images, or a video")
    parser.add_argument("-o", "--output", type=Path, help="a folder, image or .mp4 file for annotated copies")
    add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.inference import Detector
    from vrf_perception.inference.annotate import annotate, output_paths
    from vrf_perception.media.sources import FrameSource, deferred_errors

    with deferred_errors() as on_error:
        source = FrameSource(args.source, on_error)
        outputs = output_paths(source, args.output) if args.output else []
        annotate(Detector(**detector_options(args)), source, sys.stdout, outputs)
