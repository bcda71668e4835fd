"""The page's charts, each an SVG document."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vrf_perception.evaluation.mistakes import SIZE_EDGES, Mistakes

MOST_CLASSES = 20
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a class may be called "$5 bill"
    "svg.hashsalt": "vrf",
}
BLUE, PALE_BLUE, RED = "#2166ac", "#a6c8e6", "#c0392b"


@mpl.rc_context(STYLE)
def precision_recall(curves: Mapping[str, np.ndarray]) -> bytes:
    axes = _axes(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    shown = dict(list(curves.items())[:MOST_CLASSES])
    lines = []
    for index, precision in enumerate(shown.values()):
        style = {"color": f"C{index % 10}", "linestyle": "-" if index < 10 else "--"}
        lines += axes.plot(np.linspace(0, 1, len(precision)), precision, **style)  # type: ignore[arg-type]
    labels = [f"{100 * precision.mean():4.1f}  {name[:24]}" for name, precision in shown.items()]
    axes.legend(lines, labels, title="AP50", loc="upper left", bbox_to_anchor=(1, 1), alignment="left", fontsize=9)
    axes.grid(alpha=0.25)
    return _svg(axes)


@mpl.rc_context(STYLE)
def confusion(mistakes: Mistakes, class_names: Sequence[str]) -> bytes:
    totals = (mistakes.confusion.sum(0) + mistakes.confusion.sum(1))[:-1]
    shown = [index for index in sorted(np.argsort(-totals, kind="stable")[:MOST_CLASSES]) if totals[index]]
    counts = mistakes.confusion[np.ix_([*shown, -1], [*shown, -1])]
    share = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    share[-1] = counts[-1] / np.maximum(counts.sum(0), 1)  # of the boxes of that class
    names = [class_names[index][:24] for index in shown]
    axes = _axes(xlabel="detected as", ylabel="truth")
    axes.pcolormesh(np.arange(len(counts)), np.arange(len(counts)), share, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    axes.set_xticks(range(len(counts)), [*names, "missed"], rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(counts)), [*names, "nothing"])
    for row, column in zip(*counts.nonzero(), strict=True):
        colour, size = "white" if share[row, column] > 0.55 else "black", min(10, 100 / len(counts))
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=size)
    return _svg(axes)


@mpl.rc_context(STYLE)
def recall_by_size(mistakes: Mistakes) -> bytes:
    objects, boxed, right = mistakes.by_size()
    spans = [f"{low}–{high}" for low, high in zip((0, *SIZE_EDGES), SIZE_EDGES, strict=False)]
    labels = [f"{span}\n{count:,}" for span, count in zip([*spans, f"{SIZE_EDGES[-1]}+"], objects, strict=True)]
    axes = _axes(xlabel="size in pixels, and number of objects", ylabel="recall, %", ylim=(0, 112))
    for shift, counts, colour, name in ((-0.2, boxed, PALE_BLUE, "any class"), (0.2, right, BLUE, "right class")):
        recall = 100 * counts / np.maximum(objects, 1)
        bars = axes.bar(np.arange(len(objects)) + shift, recall, 0.4, color=colour, label=name)
        axes.bar_label(bars, [f"{value:.0f}" if count else "" for value, count in zip(recall, objects, strict=True)])
    axes.set_xticks(range(len(objects)), labels)
    axes.set_yticks(range(0, 101, 20))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=2)
    return _svg(axes)


@mpl.rc_context(STYLE)
def latency(latency_ms: np.ndarray, percentiles: Mapping[str, float]) -> bytes:
    frames, top = np.arange(1, len(latency_ms) + 1), 1.5 * max(percentiles["p90"], 1e-3)
    axes = _axes(xlabel="frame", ylabel="latency, ms", ylim=(0, 1.03 * top))
    many = len(frames) > 2000
    axes.plot(frames, np.minimum(latency_ms, top), ".", color=BLUE, markersize=4, rasterized=many, label="answered")
    if len(lost := frames[np.isnan(latency_ms)]):
        axes.plot(lost, np.full(len(lost), top / 40), "|", color=RED, rasterized=many, label="no answer")
    for name, dashes in (("p50", "-"), ("p90", "--")):
        axes.axhline(percentiles[name], color="grey", linestyle=dashes, label=f"{name} {percentiles[name]:.1f}")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=4)
    return _svg(axes)


def _axes(**properties: object) -> Axes:
    return Figure((6.4, 4.6), layout="constrained").add_subplot(**properties)


def _svg(axes: Axes) -> bytes:
    document = io.BytesIO()
    axes.figure.savefig(document, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return document.getvalue()
