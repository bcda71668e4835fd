"""Scoring under the COCO, VisDrone and Ultralytics protocols, reports, and bags."""

from vrf_perception.evaluation.classes import Criteria
from vrf_perception.evaluation.offline import evaluate, evaluate_results
from vrf_perception.evaluation.scoring import Evaluation

__all__ = ["Criteria", "Evaluation", "evaluate", "evaluate_results"]
