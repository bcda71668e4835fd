"""What a fine-tune changed for each class, in counts, which do not look surer than a few images allow."""

import numpy as np

from vrf_perception.class_names import find_classes
from vrf_perception.datasets.records import Dataset
from vrf_perception.evaluation.mistakes import Mistakes
from vrf_perception.networks.checkpoint import Checkpoint
from vrf_perception.training.splits import joined
from vrf_perception.training.validation import detect


def before_and_after(before: Checkpoint, after: Checkpoint, dataset: Dataset, resolution: int, device: str) -> str:
    """A table of the labelled objects that each checkpoint finds at its own threshold, and of its other boxes."""
    class_lists = [Dataset("", "", checkpoint.class_names, []) for checkpoint in (after, before)]
    dataset = joined([dataset, *class_lists])
    found_before, other_before = _counts(before, dataset, resolution, device)
    found_after, other_after = _counts(after, dataset, resolution, device)
    labelled = np.bincount(np.concatenate([record.class_id for record in dataset]), minlength=len(found_after))
    width = max(len(name) for name in ("class", *dataset.class_names))
    lines = [f"{'class':<{width}}  {'labelled':>8}  {'found':^14}  {'other boxes':^14}"]
    for row, name in enumerate(dataset.class_names):
        found = f"{found_before[row]:>5} -> {found_after[row]:<5}"
        other = f"{other_before[row]:>5} -> {other_after[row]:<5}"
        dropped = "" if find_classes([name], after.class_names)[0] >= 0 else "  not in the new model"
        lines.append(f"{name:<{width}}  {labelled[row]:>8}  {found}  {other}{dropped}")
    return "\n".join(line.rstrip() for line in lines)


def _counts(checkpoint: Checkpoint, dataset: Dataset, resolution: int, device: str) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the boxes that are on one of its objects, and those that are not."""
    results = detect(checkpoint, dataset, resolution, device, checkpoint.threshold)
    confusion = Mistakes(dataset, results, checkpoint.threshold).confusion[:, :-1]
    found = confusion.diagonal()
    return found, confusion.sum(0) - found
