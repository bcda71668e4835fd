"""vrf export"""

import argparse
from pathlib import Path

from vrf_perception.cli.options import add_settings, frame_size, given_settings
from vrf_perception.settings import DetectorSettings

NETWORK_SETTINGS = ("model", "weights", "resolution")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", nargs="?", type=Path, help="the file to write (default: MODEL.onnx)")
    parser.add_argument("--frame", type=frame_size, default="1080p", help="the camera's WIDTHxHEIGHT (default: 1080p)")
    parser.add_argument("--precision", default="fp32", help="fp32 (the default), fp16 or int8")
    parser.add_argument(
        "--runtime",
        default="tensorrt",
        help="what will run an int8 file: tensorrt (the default), openvino or onnxruntime",
    )
    parser.add_argument("--batch", type=int, default=1)
    add_settings(parser, NETWORK_SETTINGS)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.inference.export import export
    from vrf_perception.networks.checkpoint import find_checkpoint

    chosen = DetectorSettings(**given_settings(args, NETWORK_SETTINGS))
    checkpoint, _ = find_checkpoint(chosen.model, chosen.weights)
    path = args.out or Path(f"{checkpoint.architecture.model}.onnx")
    shape = export(checkpoint, path, args.frame, chosen.resolution, args.precision, args.batch, args.runtime)
    print(f"wrote {path}: images {list(shape)} to boxes and scores")
