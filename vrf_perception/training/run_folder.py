"""A run's folder, from which it continues.

Version 1: `run.json` says what is being trained. `state.safetensors` holds every tensor at full precision, and the
progress as JSON in its metadata. Both are replaced in one step, so a kill at any moment leaves a run that resumes.
"""

import csv
import dataclasses
import fcntl
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from vrf_perception.errors import ConfigError
from vrf_perception.files import replacing

FORMAT, VERSION = "vrf_perception run", 1
DRAFTS = (".state.*.safetensors", ".last.*.safetensors", ".best.*.safetensors", ".run.*.json")
NOT_LOSSES = ("step", "done", "rate", "canvases_per_second")


@dataclass
class Progress:
    """What a run remembers besides tensors.

    Attributes:
        slots: how many images the cache holds, which decides the images that each step can sample.
        seconds: spent on steps, without start-up, saving and validation.
        losses: rows of `step`, `done`, `rate`, `canvases_per_second` and each term.
        scores: rows of `step`, `done`, `AP`, `AP50` and `threshold`.
    """

    slots: int
    step: int = 0
    seconds: float = 0.0
    losses: list[dict[str, float]] = field(default_factory=list)
    scores: list[dict[str, float]] = field(default_factory=list)


def default_folder(model: str, identity: dict[str, Any]) -> Path:
    """The same command on the same images leads to the same folder, and any other to another."""

    def named_after(values: dict[str, Any]) -> Path:
        if values.get("blend") is None:  # runs from before this setting keep their folders
            values = {name: value for name, value in values.items() if name != "blend"}
        return Path("runs", f"{model}-{hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]}")

    folder = named_after({name: value for name, value in identity.items() if name != "images"})
    images = _description(folder).get("run", {}).get("images", identity["images"])
    return folder if images == identity["images"] else named_after(identity)


def saved_runs(out: str | Path | None) -> Iterator[tuple[dict[str, Any], Path]]:
    """The identity and the latest weights of the run in `out` or, without one, of each run under runs/."""
    for folder in [Path(out).expanduser()] if out else sorted(Path("runs").glob("*/")):
        if (weights := folder / "last.safetensors").is_file() and (description := _description(folder)):
            yield description["run"], weights


def _description(folder: Path) -> dict[str, Any]:
    """The content of a run's run.json; empty for any other folder."""
    try:
        stored = json.loads((folder / "run.json").read_bytes())
        return stored if stored["format"] == FORMAT else {}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


class RunFolder:
    """Takes a new or empty folder, or one that holds the run with this `identity`, and locks it until `close`."""

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self._state = path, path / "state.safetensors"
        path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(path, os.O_RDONLY)
        try:
            self._claim(json.loads(json.dumps(identity)))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._lock)

    def save(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with replacing(self._state) as draft:
            draft.write_bytes(safetensors.torch.save(stored, {"progress": json.dumps(dataclasses.asdict(progress))}))

    def progress(self) -> Progress | None:
        if not self._state.exists():
            return None
        try:
            with self._state.open("rb") as file:  # safetensors' own reader refuses a path that is not UTF-8
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), self._state.stat().st_size)))
            return Progress(**json.loads(header["__metadata__"]["progress"]))
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from None

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Fills the tensors, in place, from the last save."""
        try:
            stored = safetensors.torch.load(self._state.read_bytes())
        except safetensors.SafetensorError as error:
            raise self._damaged(error) from None
        for name, tensor in tensors.items():
            tensor.copy_(stored[name])

    def _damaged(self, error: Exception) -> ConfigError:
        return ConfigError(f"{self._state} is damaged ({error}): start anew, from last.safetensors")

    def _claim(self, identity: dict[str, Any]) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another process is training in {self.path}") from None
        description = self.path / "run.json"
        drafts = {draft for pattern in DRAFTS for draft in self.path.glob(pattern)}
        # A run that ended before its first save, perhaps out of memory, leaves the folder free for the retry.
        unsaved = {description} if _description(self.path).get("version") == VERSION else set()
        if set(self.path.iterdir()) <= drafts | unsaved:
            with replacing(description) as draft:
                draft.write_text(json.dumps({"format": FORMAT, "version": VERSION, "run": identity}, indent=1))
        if not (stored := _description(self.path)):
            raise ConfigError(f"{self.path} holds other files: give --out a new or empty folder")
        if stored["version"] != VERSION:
            raise ConfigError(f"{self.path} has format version {stored['version']}: upgrade vrf_perception to resume")
        for name, value in stored["run"].items():  # a setting that a later release adds does not make another run
            if name == "images" and identity[name] != value:
                raise ConfigError(f"the images have changed since {self.path} was trained: give --out another folder")
            if identity.get(name) != value:
                raise ConfigError(
                    f"{self.path} holds a run whose {name} is {value}, not {identity.get(name)}: "
                    "repeat its command to continue it, or give --out another folder"
                )
        for draft in drafts:
            draft.unlink()


def write_curves(folder: Path, progress: Progress) -> None:
    """Writes the run's history as a table and, where matplotlib is installed, as a picture."""
    rows: dict[float, dict[str, float]] = {}
    for row in progress.losses + progress.scores:
        rows.setdefault(row["step"], {}).update(row)
    with (folder / "history.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows.values() for name in row}))
        writer.writeheader()
        writer.writerows(rows[step] for step in sorted(rows))
    if progress.losses and importlib.util.find_spec("matplotlib"):
        _draw(folder / "curves.png", progress)


def _draw(path: Path, progress: Progress) -> None:
    from matplotlib.figure import Figure

    panels = {
        "loss": (progress.losses, [name for name in progress.losses[0] if name not in NOT_LOSSES]),
        "learning rate": (progress.losses, ["rate"]),
    }
    if validations := [row for row in progress.scores if "AP" in row]:
        panels["validation, % (Ultralytics 8.0 metric)"] = (validations, ["AP", "AP50"])
    figure = Figure((4.5 * len(panels), 3.6), layout="tight")
    for number, (title, (rows, names)) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel="step")
        for name in names:
            axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", markersize=3, label=name)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        if len(names) > 1:
            axes.legend(fontsize="small")
    figure.savefig(path)
