"""A task that the shipped weights know nothing of: tents and landing pads on rough ground."""

import cv2
import numpy as np

from vrf_perception.training.recipe import Recipe

CLASSES = ("tent", "pad")
WIDTH, HEIGHT, CELL = 160, 120, 40


def scene(seed):
    """A picture, its boxes as xyxy, and their classes."""
    rng = np.random.default_rng(seed)
    bgr = cv2.resize(rng.integers(50, 130, (12, 16, 3), np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    boxes, classes = [], rng.integers(2, size=6)
    for cell, class_id in zip(rng.permutation(12)[:6], classes, strict=True):
        radius = int(rng.integers(7, 14))
        x, y = (int(CELL * place + rng.integers(radius + 1, CELL - radius)) for place in (cell % 4, cell // 4))
        if class_id == 0:
            corners = np.array([(x, y - radius), (x - radius, y + radius), (x + radius, y + radius)])
            cv2.fillPoly(bgr, [corners], (30, 130, 240))
        else:
            cv2.circle(bgr, (x, y), radius, (235, 235, 235), -1)
            cv2.circle(bgr, (x, y), radius // 2, (160, 60, 20), -1)
        boxes.append((x - radius, y - radius, x + radius + 1, y + radius + 1))
    return bgr, np.array(boxes, float), classes


def write_task(root, train=24, val=6):
    """Writes it in YOLO's layout."""
    for split, seeds in (("train", range(train)), ("val", range(1000, 1000 + val))):
        for seed in seeds:
            bgr, boxes, classes = scene(seed)
            for kind in ("images", "labels"):
                (root / kind / split).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(root / "images" / split / f"{seed:04}.png"), bgr)
            rows = np.hstack(((boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2])) / ((WIDTH, HEIGHT) * 2)
            np.savetxt(root / "labels" / split / f"{seed:04}.txt", np.column_stack((classes, rows)), "%g")
    splits = "train: images/train\n" + ("val: images/val\n" if val else "")
    (root / "data.yaml").write_text(f"{splits}names: [{', '.join(CLASSES)}]\n")
    return root


def tiny_recipe(**changes):
    """The cheapest run that still uses every part of the trainer."""
    tiny = {"model": "mfa_yolo_n", "resolution": 96, "canvas": (64, 64), "batch": 2, "epochs": 0.5, "val": "none"}
    return Recipe.load(**tiny | {"denoising_pairs": 10} | changes)
