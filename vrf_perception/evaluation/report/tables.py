"""The figures as tables, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vrf_perception.evaluation.scoring import Evaluation

MODES = {
    "lockstep": "Lockstep replay",
    "realtime": "Real-time replay",
    "ros2": "Replay by ros2 bag play",
    "recorded": "Recording",
}
LIVE = {"own_frames": "detections on their own frames", "newest_detections": "newest detections", "coco": "live_tracks"}


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, Any]]

    def cells(self) -> Iterator[list[str]]:
        yield [self.title, *self.columns]
        for name, values in self.rows.items():
            yield [name, *(_cell(values.get(column)) for column in self.columns)]


def headline(evaluation: Evaluation) -> list[str]:
    figures, data = evaluation.figures, evaluation.figures["data"]
    truth = f"{data['objects']:,} objects" if data["objects"] else "no ground truth to score against"
    return [
        f"{data['name']} ({data['format']}): {data['frames']:,} frames, {truth}",
        f"{figures['subject']}: {figures['detections']:,} detections",
    ]


def tables(evaluation: Evaluation) -> Iterator[Table]:
    figures = evaluation.figures
    visdrone = "VisDrone VID" if evaluation.dataset.is_video else "VisDrone DET"
    protocols = {"coco": "COCO, 500 a frame", "visdrone": visdrone, "ultralytics": "Ultralytics 8.0"}
    if "coco" in figures:
        columns = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR100", "AR500")
        yield Table("Protocol", columns, {name: figures[key] for key, name in protocols.items()})
    if "streaming" in figures:
        rows = {name: figures["streaming"][key] for key, name in protocols.items()}
        yield Table("Streaming", ("AP", "AP50", "AP75"), rows)
    live = figures.get("live_tracks", {})
    if "coco" in live:
        whole = live["own_frames"]["AP"]
        rows = {
            name: live[key] | {"kept %": 100 * live[key]["AP"] / whole if whole else None} for key, name in LIVE.items()
        }
        yield Table("As flown, by COCO", ("AP", "AP50", "AP75", "kept %"), rows)
    if "tracking" in figures:
        yield Table("Tracking", ("HOTA", "DetA", "AssA", "MOTA", "IDF1"), {"VisDrone MOT rules": figures["tracking"]})
    if replay := figures.get("replay"):
        counts = replay | {"dropped %": replay["drop_rate"]}
        yield Table(MODES[replay["mode"]], ("frames", "answered", "dropped", "failed", "dropped %"), {"node": counts})
        if live:
            counts = live | {"in time": live["in_time"]}
            yield Table("Every frame", ("frames", "answered", "in time"), {"live_tracks": counts})
        if "latency_ms" in replay:
            rows = {"frame to detections": replay["latency_ms"]}
            rows |= {"frame to live_tracks": live["latency_ms"]} if "latency_ms" in live else {}
            yield Table("Latency, ms", list(replay["latency_ms"]), rows)
    if "coco_by_class" in figures:
        yield Table("Class, by COCO", ("objects", "AP", "AP50", "AP75", "APs", "APm", "APl"), figures["coco_by_class"])
    if counts := figures.get("detections_by_class"):
        yield Table("Class", ("detections",), {name: {"detections": count} for name, count in counts.items()})


def as_text(evaluation: Evaluation) -> str:
    blocks = [list(table.cells()) for table in tables(evaluation)]
    first = max((len(row[0]) for block in blocks for row in block), default=0)
    lines = headline(evaluation)
    for block in blocks:
        widths = [max(5, *map(len, column)) + 2 for column in zip(*block, strict=True)][1:]
        lines += ["", *(row[0].ljust(first) + "".join(map(str.rjust, row[1:], widths)) for row in block)]
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1f}"
