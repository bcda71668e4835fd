"""vrf benchmark"""

import argparse
import json
from pathlib import Path

from vrf_perception.benchmark import ENCODINGS
from vrf_perception.cli.options import add_detector_options, detector_options, frame_size
from vrf_perception.errors import ConfigError
from vrf_perception.ros.transport import select_dds
from vrf_perception.settings import within


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frames", nargs="+", type=frame_size, metavar="SIZE", help="720p 1080p 4K, or WxH")
    parser.add_argument("--encodings", nargs="+", choices=ENCODINGS, help="of the whole node's frames (default: all)")
    parser.add_argument(
        "--camera-rate",
        type=float,
        metavar="FPS",
        help="name the most accurate shipped model and resolution that keeps up with this many frames a second, "
        "of one size and encoding (default: 1080p jpeg)",
    )
    parser.add_argument("--source", type=Path, help="your own images or video, in place of the rendered scenes")
    parser.add_argument("--runs", type=int, default=50, help="frames timed for each row (default: 50)")
    parser.add_argument("--seconds", type=float, default=4.0, help="for each rate of the whole node (default: 4)")
    parser.add_argument("--no-node", dest="node", action="store_false", help="time only the library")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.node:
        select_dds()
    seconds = within("--seconds", args.seconds, (0.1, 3600))
    print(_measure(args, seconds) if args.camera_rate is None else _choose(args, seconds))


def _measure(args: argparse.Namespace, seconds: float) -> str:
    from vrf_perception.benchmark.measure import benchmark
    from vrf_perception.benchmark.text import as_text

    sizes = args.frames or [frame_size(name) for name in ("720p", "1080p", "4K")]
    encodings = args.encodings or ENCODINGS
    report = benchmark(detector_options(args), sizes, args.runs, args.source, args.node, encodings, seconds)
    return json.dumps(report, indent=2) if args.json else as_text(report)


def _choose(args: argparse.Namespace, seconds: float) -> str:
    from vrf_perception.benchmark.choice import Camera, choose
    from vrf_perception.benchmark.text import choice_as_text

    sizes = args.frames or [frame_size("1080p")]
    encodings = args.encodings or ["jpeg"]
    if len(sizes) > 1 or len(encodings) > 1:
        raise ConfigError("--camera-rate is for one camera: give one of --frames and one of --encodings")
    camera = Camera(sizes[0], encodings[0], within("--camera-rate", args.camera_rate, (0.5, 1000)))
    report = choose(detector_options(args), camera, seconds, args.source, args.node)
    return json.dumps(report, indent=2) if args.json else choice_as_text(report)
