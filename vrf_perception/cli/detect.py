"""vrf detect"""

import argparse
import contextlib
import signal
import sys
from pathlib import Path

from vrf_perception.cli.options import add_detector_options, detector_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Standard output gets one line of JSON a frame. The totals go to standard error."
    parser.add_argument("source", help="an image, a folder of images, a video, or a camera's URL, device or pipeline")
    parser.add_argument("-o", "--output", type=Path, help="a folder, image or .mp4 file for annotated copies")
    parser.add_argument("--track", action="store_true", help="give each object an `id`, and end with totals by class")
    add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.annotate import Totals, annotate, output_paths
    from vrf_perception.media.sources import FrameSource, deferred_errors
    from vrf_perception.pipeline import Pipeline
    from vrf_perception.settings import Settings

    with deferred_errors() as on_error, contextlib.ExitStack() as at_the_end:
        source = FrameSource(args.source, on_error)
        outputs = output_paths(source, args.output) if args.output else []
        pipeline, totals = Pipeline(Settings(tracking=args.track, **detector_options(args))), Totals()
        if source.is_live:  # it has no other end, so the video is finished rather than removed
            for number in (signal.SIGINT, signal.SIGTERM):
                at_the_end.callback(signal.signal, number, signal.signal(number, lambda *_: source.stop()))
        if args.track:
            at_the_end.callback(print, totals, file=sys.stderr)
        annotate(pipeline, source, sys.stdout, outputs, totals)
