"""A run's history as a table and, where matplotlib is installed, as a picture."""

import csv
import importlib.util
from pathlib import Path

from vrf_perception.training.run_folder import Progress

NOT_LOSSES = ("step", "done", "rate", "canvases_per_second")


def write_curves(folder: Path, progress: Progress) -> None:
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
    if any("AP" in row for row in progress.scores):
        panels["validation, % (Ultralytics 8.0 metric)"] = (progress.scores, ["AP", "AP50"])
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
