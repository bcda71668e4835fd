"""What `verify=auto` means in a survey: people get a second look where they can, and otherwise the survey says so."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vrf_perception.settings import Settings
from vrf_perception.shared_detector import SharedDetector
from vrf_perception.verification.backbone import NoBackboneError
from vrf_perception.verification.candidates import person_columns

UNVERIFIED = "people were not verified"
OTHER_WEIGHTS = "the second look is calibrated for the shipped models in visible light; --verify true takes it anyway"


def open_detector(settings: Settings, make_detector: Callable[..., Any] | None) -> tuple[SharedDetector, str]:
    """The detector, and why it does not verify its people, unless it does or the settings chose so."""
    if settings.verify is not None or (settings.classes and not person_columns(settings.classes)):
        return SharedDetector(settings, make_detector), ""
    if settings.weights:
        detector = SharedDetector(settings, make_detector)
        return detector, OTHER_WEIGHTS if person_columns(detector.info.class_names) else ""
    try:
        return SharedDetector(replace(settings, verify=True), make_detector), ""
    except NoBackboneError as error:
        return SharedDetector(settings, make_detector), str(error)
