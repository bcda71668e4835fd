"""The one table of settings, and the validators that read them."""

from vrf_perception.settings.table import (
    BACKENDS,
    DEFAULT_MODEL,
    DEFAULT_RESOLUTION,
    MAX_DETECTIONS,
    MAX_TILED_RESOLUTION,
    MODELS,
    MOUNT_REFERENCES,
    PRECISIONS,
    RESOLUTION_RANGE,
    ROWS,
    DetectorSettings,
    Settings,
    rows,
)
from vrf_perception.settings.validators import choose, suggestion, whole_within, within
