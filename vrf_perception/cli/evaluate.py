"""vrf evaluate"""

import argparse
from pathlib import Path

from vrf_perception.cli import reporting
from vrf_perception.cli.options import detector_options
from vrf_perception.errors import ConfigError, DataError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="a VisDrone, UAVDT, COCO or YOLO data set, as downloaded")
    parser.add_argument("--split", help="which one, if there are several (default: val, or else test)")
    parser.add_argument("--results", type=Path, metavar="DIR", help="score these VisDrone-format files, not a model")
    reporting.add_scoring_options(parser)


def run(args: argparse.Namespace) -> None:
    from vrf_perception.datasets import read_dataset
    from vrf_perception.evaluation import evaluate, evaluate_results
    from vrf_perception.evaluation.report.saving import Saving

    criteria, saving = reporting.criteria(args), Saving(args.html, args.save_results, args.save_tracks)
    dataset = read_dataset(args.data, args.split)
    if args.results:
        if detector_options(args) or args.map or args.lowest:
            raise ConfigError(
                "--results scores files as they are, so it takes no detector option, --map or --threshold"
            )
        evaluation = evaluate_results(args.results, dataset, criteria)
    elif dataset.labelled or args.save_results or args.save_tracks:
        from vrf_perception.inference import Detector

        evaluation = evaluate(Detector(**detector_options(args)), dataset, criteria, progress=True)
    else:
        raise DataError(f"{args.data} has images but no annotations: --save-results DIR writes a submission for them")
    reporting.show(args, evaluation)
    saving.save(evaluation)
