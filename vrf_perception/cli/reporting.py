"""The options and the output that `vrf evaluate` and `vrf replay` share."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from vrf_perception.cli.options import add_detector_options
from vrf_perception.settings import within

if TYPE_CHECKING:
    from vrf_perception.evaluation import Criteria, Evaluation

SCORING_OPTIONS = ("threshold", "classes")  # they concern the score here, not the detector


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    add_detector_options(parser, without=SCORING_OPTIONS)
    scoring = parser.add_argument_group("scoring")
    scoring.add_argument("--threshold", dest="lowest", metavar="SCORE", help="the lowest score kept (default: 0.001)")
    scoring.add_argument(
        "--map",
        nargs="+",
        action="extend",
        default=[],
        type=_pairs,
        metavar="MODEL=DATA",
        help="count a class of the model as one of the data, as in van=car; equal names match by themselves",
    )
    scoring.add_argument("--classes", dest="scored", nargs="+", metavar="NAME", help="score only these of the data's")
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print the figures as JSON, in percent, and nothing else")
    output.add_argument("--html", type=Path, metavar="FILE", help="write a page with curves and the worst frames")
    output.add_argument("--save-results", type=Path, metavar="DIR", help="write VisDrone's DET or VID submission")
    output.add_argument("--save-tracks", type=Path, metavar="DIR", help="write VisDrone's MOT submission")


def criteria(args: argparse.Namespace) -> Criteria:
    """Also imports the scorers, so that a missing one is named before any frame is run."""
    from vrf_perception.evaluation import Criteria
    from vrf_perception.evaluation.protocols import coco, tracking  # noqa: F401

    threshold = Criteria.threshold if args.lowest is None else within("threshold", args.lowest, (0, 1))
    return Criteria(threshold, dict(pair for pairs in args.map for pair in pairs), args.scored or ())


def show(args: argparse.Namespace, evaluation: Evaluation) -> None:
    from vrf_perception.evaluation.report.tables import as_text

    print(json.dumps(evaluation.figures, indent=2) if args.json else as_text(evaluation), flush=True)


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=")[::2] for item in text.split(",") if item.strip()]
    if not all(source and target for source, target in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not MODEL_CLASS=DATA_CLASS")
    return pairs
