"""Readers for VisDrone, UAVDT, COCO JSON and YOLO folders, which all give one record type."""

from vrf_perception.datasets.layouts import find_splits, read_dataset
from vrf_perception.datasets.records import Dataset, Record

__all__ = ["Dataset", "Record", "find_splits", "read_dataset"]
