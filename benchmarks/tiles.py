"""Scores tiling on 4K mosaics of four images, against running the four apart at the same scale.

python benchmarks/tiles.py VisDrone2019-DET-val [--model M] [--resolution 640]
"""

import argparse
import dataclasses
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from vrf_perception import Detections, Detector
from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.datasets import read_dataset
from vrf_perception.datasets.records import Record
from vrf_perception.evaluation.results import EVALUATION_THRESHOLD, best_rows
from vrf_perception.evaluation.scoring import score
from vrf_perception.media.images import read_image

WIDTH, HEIGHT = 1920, 1080
CORNERS = [np.array([x, y, x, y]) for y in (0, HEIGHT) for x in (0, WIDTH)]


def mosaic_record(four: list[Record]) -> Record:
    boxes = [r.xyxy * ([WIDTH / r.width, HEIGHT / r.height] * 2) + at for r, at in zip(four, CORNERS, strict=True)]
    class_id = np.concatenate([record.class_id for record in four])
    return Record(four[0].name, None, 2 * WIDTH, 2 * HEIGHT, np.concatenate(boxes), class_id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    add_detector_options(parser, without=("threshold", "classes", "tiles"))
    args = parser.parse_args()
    data = read_dataset(args.data)
    whole, tiled = (Detector(**detector_options(args), threshold=EVALUATION_THRESHOLD, tiles=n) for n in (1, 2))
    records, found = [], {"four apart": [], "tiles=2": [], "whole mosaic": []}
    for start in tqdm(range(len(data) // 4), disable=None):
        four = list(data.records[start :: len(data) // 4][:4])
        images = [cv2.resize(read_image(str(record.path)), (WIDTH, HEIGHT)) for record in four]
        mosaic, apart = np.vstack((np.hstack(images[:2]), np.hstack(images[2:]))), whole.batch(images)
        boxes = [one.xyxy + at for one, at in zip(apart, CORNERS, strict=True)]
        found["four apart"].append(Detections(np.concatenate(boxes), np.concatenate([one.scores for one in apart])))
        found["tiles=2"].append(tiled(mosaic))
        found["whole mosaic"].append(whole(mosaic))
        records.append(mosaic_record(four))
    print(f"{whole.description}; {len(records)} mosaics; COCO, the best 500 rows of each")
    for name, results in found.items():
        rows = [best_rows(one, EVALUATION_THRESHOLD) for one in results]
        coco = score(dataclasses.replace(data, records=records), rows).figures["coco"]
        print(f"{name}: AP {coco['AP']:.1f}, AP50 {coco['AP50']:.1f}")


if __name__ == "__main__":
    main()
