#!/usr/bin/env python3
"""Refits the head of `verify`, and prints the AP of people without it and with it. docs/verify.md has the command."""

import argparse
from pathlib import Path

from vrf_perception import Detector
from vrf_perception.datasets import read_dataset
from vrf_perception.files import shipped_file
from vrf_perception.training.head import Place, fit_head
from vrf_perception.verification.candidates import CANDIDATE_SCORE
from vrf_perception.verification.head import SHIPPED
from vrf_perception.verification.verifier import CropFeatures

MODELS = ("vrf_detr", "mfa_yolo_n")
PLACE = "PATH[:RESOLUTION[:TILES]][,...]"


def read_place(text: str, features: CropFeatures, to_learn_from: bool) -> Place:
    place = Place()
    for part in text.split(","):
        path, *numbers = part.split(":")
        options = dict(zip(("resolution", "tiles"), map(int, numbers), strict=False))
        dataset = read_dataset(path)
        for model in MODELS:
            detector = Detector(model, threshold=CANDIDATE_SCORE, **options)
            place.add_candidates(dataset, detector, features)
            detector.close()
        if to_learn_from:
            place.add_labelled(dataset, features)
    return place


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("places", nargs="+", metavar=PLACE, help="data sets; commas join those of one place")
    parser.add_argument("--test", nargs="+", default=[], metavar=PLACE, help="places that are only scored")
    parser.add_argument("-o", "--out", type=Path, default=shipped_file(SHIPPED), help="default: the shipped head")
    args = parser.parse_args()
    if len(args.places) < 2:
        parser.error("the calibration leaves each place out in turn, so it needs at least two")

    features = CropFeatures()
    places = [read_place(text, features, to_learn_from=True) for text in args.places]
    head, blind = fit_head(places)
    head.save(args.out, "The data, its authors and its terms are in models/README.md.")
    print(f"wrote {args.out}")
    places += [read_place(text, features, to_learn_from=False) for text in args.test]
    for text, place, unseen in zip(args.places + args.test, places, blind + [head] * len(args.test), strict=True):
        for model in MODELS:
            before, after = place.average_precision(model, None), place.average_precision(model, unseen)
            print(f"{text}, {model}: {before:.1f} -> {after:.1f}")


if __name__ == "__main__":
    main()
