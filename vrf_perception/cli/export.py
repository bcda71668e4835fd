"""vrf export"""

import argparse
from pathlib import Path

from vrf_perception import settings
from vrf_perception.cli.options import DETECTOR_OPTIONS, add_detector_options, frame_size


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", nargs="?", type=Path, help="the file to write (default: MODEL.onnx)")
    parser.add_argument("--frame", type=frame_size, default="1080p", help="the camera's WIDTHxHEIGHT (default: 1080p)")
    parser.add_argument("--precision", default="fp32", help="fp32 (the default) or fp16")
    parser.add_argument("--batch", type=int, default=1)
    add_detector_options(parser, without=DETECTOR_OPTIONS.keys() - {"model", "weights", "resolution"})
    parser.set_defaults(resolution=settings.DEFAULT_RESOLUTION)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.inference.export import export
    from vrf_perception.networks.checkpoint import find_checkpoint

    checkpoint, _ = find_checkpoint(args.model, args.weights)
    path = args.out or Path(f"{checkpoint.architecture.model}.onnx")
    shape = export(checkpoint, path, args.frame, args.resolution, args.precision, args.batch)
    print(f"wrote {path}: images {list(shape)} to boxes and scores")
