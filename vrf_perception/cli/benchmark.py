"""vrf benchmark"""

import argparse
import json
from pathlib import Path

from vrf_perception.cli.options import add_detector_options, detector_options, frame_size
from vrf_perception.ros.transport import select_dds


def configure(parser: argparse.ArgumentParser) -> None:
    sizes = [frame_size(name) for name in ("720p", "1080p", "4K")]
    parser.add_argument(
        "--frames", nargs="+", type=frame_size, default=sizes, metavar="SIZE", help="720p 1080p 4K, or WxH"
    )
    parser.add_argument("--source", type=Path, help="your own images or video, in place of the rendered scenes")
    parser.add_argument("--runs", type=int, default=50, help="frames timed for each row (default: 50)")
    parser.add_argument("--no-node", dest="node", action="store_false", help="time only the library")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.benchmark.measure import as_text, benchmark

    if args.node:
        select_dds()
    report = benchmark(detector_options(args), args.frames, args.runs, args.source, args.node)
    print(json.dumps(report, indent=2) if args.json else as_text(report))
