"""vrf calibrate"""

import argparse
from pathlib import Path

from vrf_perception.cli.options import add_settings, given_settings
from vrf_perception.files import require_new
from vrf_perception.settings import DetectorSettings

NETWORK_SETTINGS = ("model", "weights", "resolution", "device")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", type=Path, help="a folder of pictures like those of a flight; no labels are needed")
    parser.add_argument("-o", "--out", type=Path, help="the checkpoint to write (default: NAME_int8.safetensors)")
    add_settings(parser, NETWORK_SETTINGS)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from vrf_perception.inference.calibration import RESOLUTIONS, calibrate, sample_pictures
    from vrf_perception.inference.devices import choose_device
    from vrf_perception.networks.checkpoint import find_checkpoint

    chosen = DetectorSettings(**given_settings(args, NETWORK_SETTINGS))
    checkpoint, source = find_checkpoint(chosen.model, chosen.weights)
    require_new(path := args.out or Path(f"{source.stem}_int8.safetensors"))
    pictures = tqdm(sample_pictures(args.pictures), "calibrating", unit="picture", leave=False, disable=None)
    resolutions = RESOLUTIONS if args.resolution is None else [chosen.resolution]
    calibrate(checkpoint, pictures, resolutions, choose_device(chosen.device)).save(path)
    print(f"wrote {path}: use it with --weights {path} --precision int8")
