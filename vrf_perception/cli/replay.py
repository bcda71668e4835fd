"""vrf replay"""

import argparse
import functools
from pathlib import Path
from typing import Any

from vrf_perception.cli import reporting
from vrf_perception.cli.options import detector_options
from vrf_perception.errors import ConfigError
from vrf_perception.ros.transport import select_dds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, help="a rosbag2 folder, or an .mcap or .db3 file")
    how = parser.add_mutually_exclusive_group()
    mode: dict[str, Any] = {"dest": "mode", "action": "store_const", "default": "lockstep"}
    how.add_argument("--realtime", const="realtime", help="keep the bag's pace, and let the node drop frames", **mode)
    how.add_argument("--ros2-bag-play", const="ros2", help="likewise, with `ros2 bag play` sending the frames", **mode)
    how.add_argument("--recorded", nargs="?", const="", metavar="TOPIC", help="score the detections in the bag itself")
    parser.add_argument("--rate", type=float, default=1.0, help="a multiple of the bag's pace (default: 1)")
    parser.add_argument("--attach", nargs="?", const="", metavar="NAMESPACE", help="use a node that is already running")
    parser.add_argument("--image-topic", metavar="TOPIC", help="the bag's camera, if it has several")
    parser.add_argument("--truth", type=Path, metavar="BAG", help="take the ground truth from another bag")
    parser.add_argument("--save-lines", type=Path, metavar="FILE", help="write one line of JSON a frame")
    reporting.add_scoring_options(parser)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.bags.reading import Bag
    from vrf_perception.bags.truth import read_truth
    from vrf_perception.evaluation.deliveries import evaluate_recording
    from vrf_perception.evaluation.report.saving import Saving

    criteria, parameters = reporting.criteria(args), detector_options(args)
    saving = Saving(args.html, args.save_results, args.save_tracks, args.save_lines)
    if parameters and (args.attach is not None or args.recorded is not None):
        raise ConfigError(f"--{next(iter(parameters))} is for a node that the replay starts itself")
    with Bag(args.truth or args.bag) as described, Bag(args.bag) as bag:
        truth = read_truth(described)
        if args.truth and not (truth and truth[0].labelled):
            raise ConfigError(f"{args.truth} has no /ground_truth topic")
        if args.recorded is not None:
            evaluation = evaluate_recording(bag, truth, criteria, args.recorded, args.image_topic)
        else:
            if args.attach is None:
                select_dds()
            from vrf_perception.ros.tools.replay import Playback, replay

            parameters |= {"tracking": True} if args.save_tracks else {}
            playback = Playback(
                args.mode, args.rate, args.image_topic, args.attach, parameters, args.lowest is not None
            )
            evaluation = replay(bag, truth, criteria, playback)
        reporting.show(args, evaluation)
        source = bag if bag.image_topic(args.image_topic) else described
        saving.save(evaluation, functools.partial(source.pictures, args.image_topic))
