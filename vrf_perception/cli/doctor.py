"""vrf doctor"""

import argparse

from vrf_perception.cli.options import add_detector_options, detector_options


def configure(parser: argparse.ArgumentParser) -> None:
    add_detector_options(parser, without=("threshold", "classes"))


def run(args: argparse.Namespace) -> int:
    from vrf_perception.ros.tools.doctor import report

    return report(detector_options(args))
