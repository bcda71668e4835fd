"""vrf bag"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a data set, one sequence, a folder of images, a video, or `demo` for the flight")
    parser.add_argument("out", type=Path, help="the bag's folder, which must be new")
    parser.add_argument("--split", help="which one, if there are several (default: val, or else test)")
    parser.add_argument("--fps", type=float, help="frames a second (default: a video's own, 10 for the demo, else 30)")
    parser.add_argument("--raw", action="store_true", help="store bgr8 images, in place of the original JPEG bytes")


def run(args: argparse.Namespace) -> None:
    from vrf_perception.bags.sources import write_bag

    write_bag(args.data, args.out, args.split, args.fps, args.raw)
    print(f"Wrote {args.out}")
