"""Every setting that decides what a run learns. docs/training.md describes each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import yaml

from vrf_perception import settings
from vrf_perception.datasets.files import read_text
from vrf_perception.errors import ConfigError
from vrf_perception.settings.validators import Validated, flag, number, one_of, setting, several, text, whole

RECIPES = Path(__file__).with_name("recipes")
DEFAULT_EPOCHS = 50
RATES_FROM_SCRATCH = {"muon": 3e-3, "adamw": 6e-4, "sgd": 1e-2}
WEIGHT_DECAYS = {"muon": 0.08, "adamw": 0.05, "sgd": 5e-4}
EXCLUSIVE = (("epochs", "minutes"), ("weights", "scratch"))

share = number(0, 1)


@dataclass(frozen=True)
class Recipe(Validated):
    # The network
    model: str | None = setting(None, one_of(*settings.MODELS))
    weights: str | None = setting(None, text)
    scratch: bool = setting(False, flag)
    without: tuple[str, ...] | None = setting(None, several(text))
    dilations: tuple[int, ...] | None = setting(None, several(whole(1, 32), 3))
    offset_limit: float | None = setting(None, number(1, 1024))
    freeze: tuple[str, ...] = setting((), several(text))
    blend: float | None = setting(None, number(0.01, 1))
    # The budget
    epochs: float | None = setting(None, number(0.001, 100_000))
    minutes: float | None = setting(None, number(0.001, 1_000_000))
    batch: int = setting(8, whole(1, 1024))
    seed: int = setting(0, whole(0, 2**32 - 1))
    # The optimizer
    optimizer: str = setting("muon", one_of(*RATES_FROM_SCRATCH))
    learning_rate: float | None = setting(None, number(1e-9, 1e9))
    momentum: float = setting(0.93, number(0, 0.999))
    weight_decay: float | None = setting(None, share)
    warmup_steps: int = setting(250, whole(1, 1_000_000))
    decay_share: float = setting(0.75, number(0.01, 1))
    final_rate: float = setting(0.01, share)
    # The canvases
    resolution: int = setting(settings.DEFAULT_RESOLUTION, whole(*settings.RESOLUTION_RANGE))
    canvas: tuple[int, int] | None = setting(None, several(whole(*settings.RESOLUTION_RANGE), 2))
    zoom: tuple[float, float] = setting((0.58, 1.4), several(number(0.1, 4), 2))
    mosaic: float = setting(0.9, share)
    mixup: float = setting(0.0, share)
    flip: float = setting(0.5, share)
    colour: float = setting(1.0, number(0, 2))
    turn: float = setting(0.0, share)
    turn_top_down: float = setting(0.0, share)
    rare_classes: float = setting(0.0, share)
    calm_share: float = setting(0.12, share)
    max_objects: int = setting(384, whole(1, 4096))
    ignored_regions: str = setting("skip", one_of("skip", "background"))
    # The losses
    class_gain: float = setting(1.0, number(0, 100))
    box_gain: float = setting(6.0, number(0, 100))
    distribution_gain: float = setting(1.5, number(0, 100))
    denoising_pairs: int = setting(98, whole(0, 1024))  # 300 + 2 * 98 queries: attention kernels want multiples of 16
    teacher: str | None = setting(None, text)
    teacher_zoom: int = setting(2, whole(1, 4))
    teacher_share: float = setting(0.25, number(0.001, 1))
    teacher_gain: float = setting(2.0, number(0, 100))
    # Validation
    val: str = setting("auto", text)
    validations: int = setting(10, whole(1, 10_000))
    validation_images: int = setting(600, whole(1, 10_000_000))

    def __post_init__(self) -> None:
        super().__post_init__()
        for first, second in EXCLUSIVE:
            if getattr(self, first) and getattr(self, second):
                raise ConfigError(f"give either {first} or {second}, not both")
        if not self.epochs and not self.minutes:
            object.__setattr__(self, "epochs", float(DEFAULT_EPOCHS))
        if self.zoom[0] > self.zoom[1]:
            raise ConfigError(f"zoom must be [least, most], not {list(self.zoom)}")
        if self.canvas and any(side % 32 for side in self.canvas):
            raise ConfigError(f"canvas must be [width, height] in multiples of 32, not {list(self.canvas)}")

    @classmethod
    def load(cls, source: str | Path | None = None, /, **changes: Any) -> Recipe:
        """A shipped recipe by name, a YAML file, or the defaults, with `changes` on top."""
        values = _read(source) if source else {}
        for rivals in EXCLUSIVE:  # --minutes replaces a recipe's epochs, and so on
            if any(changes.get(name) for name in rivals):
                values = {name: value for name, value in values.items() if name not in rivals}
        values |= changes
        names = [known.name for known in fields(cls)]
        for name in values.keys() - set(names):
            hint = settings.suggestion(name, names) or ": docs/training.md lists them"
            raise ConfigError(f"unknown training setting {name!r}{hint}")
        return cls(**values)

    @property
    def canvas_size(self) -> tuple[int, int]:
        """Width and height of what the network trains on: 768x512 at a resolution of 960."""
        width, height = (max(64, 32 * round(self.resolution * part / 32)) for part in (4 / 5, 8 / 15))
        return self.canvas or (width, height)

    @property
    def decay(self) -> float:
        return WEIGHT_DECAYS[self.optimizer] if self.weight_decay is None else self.weight_decay

    def base_rate(self, from_scratch: bool) -> float:
        return self.learning_rate or RATES_FROM_SCRATCH[self.optimizer] / (1 if from_scratch else 3)

    def schedule(self, step: int, done: float) -> float:
        """The share of the base rate: a warm-up of at most a tenth of the budget, a plateau, then a straight decay."""
        rising = max((step + 1) / self.warmup_steps, 10 * done)
        falling = self.final_rate + (1 - self.final_rate) * max(0.0, 1 - done) / self.decay_share
        return min(1.0, rising, falling)


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def _read(source: str | Path) -> dict[str, Any]:
    path = Path(source).expanduser()
    if not path.is_file():
        if path.suffix:
            raise ConfigError(f"no recipe file at {path}")
        path = RECIPES / f"{settings.choose('recipe', str(source), shipped_recipes())}.yaml"
    written = read_text(path)
    try:
        content = yaml.safe_load(written)
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, Mapping):
        raise ConfigError(f"{path} must hold lines of the form `setting: value`")
    document: Any = yaml.compose(written, yaml.SafeLoader)
    names = [name.value for name, _ in document.value]
    if len(names) > len(content):
        raise ConfigError(f"{path} sets {max(names, key=names.count)} twice")
    return {str(name): value for name, value in content.items()}
