"""The benchmark's reports as text."""

from collections.abc import Iterator, Mapping
from typing import Any


def as_text(report: Mapping[str, Any]) -> str:
    lines = [f"{report['detector']} ({report['hardware']}, {report['threads']} threads), {report['runs']} runs a row"]
    for name, result in report["interfaces"].items():
        lines += ["", *_interface_lines(name, result)]
    lines += ["", *_sustained_lines(report["sustained"])]
    return "\n".join(lines)


def _interface_lines(name: str, result: Mapping[str, Any]) -> Iterator[str]:
    memory = ", ".join(f"{mb:.0f} MB {kind}" for kind, mb in result["peak_memory_mb"].items() if mb is not None)
    yield f"{name}: ready in {result['start_up_s']:.1f} s; peak memory {memory or 'unknown'}"
    yield f"{'frame':<11}{'scene':<9}{'objects':>8}{'p50 ms':>9}{'p99 ms':>9}  frames/s; stages in ms"
    for row in result["rows"]:
        rates = ", ".join(f"{rate:.1f} {way}" for way, rate in row["frames_per_second"].items())
        stages = ", ".join(f"{stage} {ms:.2f}" for stage, ms in row["stage_ms"].items())
        figures = f"{row['objects']:>8}{row['p50_ms']:>9.2f}{row['p99_ms']:>9.2f}"
        yield f"{row['frame']:<11}{row['scene']:<9}{figures}  {rates}; {stages}"


def _sustained_lines(rows: list[Mapping[str, Any]]) -> Iterator[str]:
    if not rows:
        yield "The node was not measured. It also decodes, tracks and locates, so it sustains fewer frames a second."
        return
    yield "whole node at full load, with tracks, targets and objects; times are from a frame to its detections"
    yield f"{'frame':<11}{'encoding':<9}{'objects':>8}{'frames/s':>10}{'p50 ms':>9}{'p95 ms':>9}"
    for row in rows:
        figures = f"{row['objects']['targets']:>8}{row['frames_per_second']['targets']:>10.1f}"
        yield f"{row['frame']:<11}{row['encoding']:<9}{figures}{_cell(row['p50_ms'], 9)}{_cell(row['p95_ms'], 9)}"


def choice_as_text(report: Mapping[str, Any]) -> str:
    camera, choice = report["camera"], report["choice"]
    lines = [
        f"A camera of {camera['frame']} {camera['encoding']} at {camera['rate']:g} frames/s",
        "",
        f"{'model':<12}{'px':>5}{'AP':>6}{'detector frames/s':>19}{'node frames/s':>15}  keeps up",
    ]
    for trial in report["trials"]:
        node_rate = trial["node"] and trial["node"]["frames_per_second"]["targets"]
        figures = f"{trial['ap']:>6.1f}{trial['detector_rate']:>19.1f}{_cell(node_rate, 15)}"
        lines.append(f"{trial['model']:<12}{trial['resolution']:>5}{figures}  {'yes' if trial['keeps_up'] else 'no'}")
    lines.append("")
    if choice:
        lines.append(f"The most accurate that keeps up: model:={choice['model']} resolution:={choice['resolution']}")
    else:
        lines.append("None keeps up, so the node would skip frames; `live_tracks` carries its boxes over to those.")
    if not report["node_measured"]:
        lines.append("The node was not measured: this is the detector alone, without decoding, tracks or targets.")
    return "\n".join(lines)


def _cell(value: float | None, width: int) -> str:
    return "-".rjust(width) if value is None else f"{value:>{width}.1f}"
