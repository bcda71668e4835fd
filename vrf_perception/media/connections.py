"""Opens a URL, a V4L2 device or a file for low latency, and gives its video packets with their times of arrival."""

import ipaddress
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from vrf_perception.errors import DataError
from vrf_perception.media import rtp
from vrf_perception.media.datagrams import DatagramFile, recognise
from vrf_perception.media.ffmpeg import captured_log, open_input, padded_packet, require_av
from vrf_perception.media.video import DEFAULT_FPS
from vrf_perception.settings.sources import kind_of

OPEN_SECONDS = 5.0  # a camera may answer only at its next key frame
SILENCE_SECONDS = 3.0  # without a packet, after which a connection is taken to be dead
BACKLOG_SECONDS = 0.1  # after connecting, in which packets are old ones that a server or FFmpeg had buffered
_LOW_LATENCY = {
    "analyzeduration": "1",  # µs; FFmpeg would study five seconds of the stream before giving its first packet
    "fpsprobesize": "0",
    "fflags": "-genpts",  # which holds packets back to work out missing times
}
_UDP = {"buffer_size": str(4 << 20)}  # bytes: a 4K key frame, which comes in one burst; the kernel caps it at rmem_max
_RTP = _UDP | {
    "max_delay": "50000",  # µs of waiting for a packet that may only be out of order
    "reorder_queue_size": "500",  # packets; without a queue, as over TCP by default, FFmpeg reports no loss
}
_RTSP = _RTP | {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # TCP loses nothing, and crosses firewalls
_MAX_DATAGRAM_BYTES = 65536
_UNFRAMED = ("rtsp", "sdp", "mpegts", "h264", "hevc")  # formats in which FFmpeg ends a picture only at the next one

Clock = Callable[[], Any]
Log = list[tuple[int, str, str]]


class Received(NamedTuple):
    packet: Any  # of PyAV; None stands for one that is lost or damaged
    time: float | None  # the sender's, in any unit
    stamp: Any  # the clock's reading as its first byte arrived; None for an old packet whose arrival is unknown


class Connection(NamedTuple):
    context: Any  # a PyAV codec context for the packets
    packets: Iterator[Received]
    is_recording: bool = False  # if so, the packets are given at the pace of their own times


@contextmanager
def connect(source: str, clock: Clock) -> Iterator[Connection]:
    """It raises `DataError`, or one of PyAV's errors, whose text may hold the password."""
    scheme, _, address = source.partition("://")
    with captured_log() as log:
        if scheme.lower() in ("udp", "rtp"):
            yield from _listen(address, clock, log)
            return
        with _open_source(source) as container:
            video = _video_of(container)
            if _is_recording(source, container):
                yield Connection(video.codec_context, _paced(video, clock, log), is_recording=True)
            else:
                yield Connection(video.codec_context, _live(video, _arrivals(video, clock), log))


def _open_source(source: str) -> Any:
    kind = kind_of(source)
    if kind == "device":
        device, _, options = source.partition("?")
        return _open(device, "v4l2", dict(parse_qsl(options)))
    if kind == "file":
        path = Path(source).expanduser().absolute()
        if path.suffix.lower() == ".sdp":
            return _open(str(path), "sdp", _RTP | {"protocol_whitelist": "file,udp,rtp"})
        return open_input(str(path))
    scheme, _, rest = source.partition("://")
    return _open(f"{scheme.lower()}://{rest}", None, _RTSP if scheme.lower().startswith("rtsp") else {})


def _open(target: Any, format_name: str | None, options: dict[str, str]) -> Any:
    timeout = OPEN_SECONDS, SILENCE_SECONDS
    return open_input(target, format=format_name, container_options=_LOW_LATENCY | options, timeout=timeout)


def _listen(address: str, clock: Clock, log: Log) -> Iterator[Connection]:
    """One connection to whatever is sent to a UDP port: MPEG-TS, H.264 or H.265, bare or in RTP."""
    try:
        url = urlsplit(f"udp://{address}")
        host, port = url.hostname or "0.0.0.0", url.port
    except ValueError:
        port = None
    if not port:
        raise DataError("it needs the port to listen on, as in udp://0.0.0.0:5600")
    host = "127.0.0.1" if host == "localhost" else host
    options = _UDP | {"overrun_nonfatal": "1", "raw_packet_size": str(_MAX_DATAGRAM_BYTES)}
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:  # FFmpeg would listen on every interface
            options["localaddr"] = host
    endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with _open(f"udp://{endpoint}", "data", options | dict(parse_qsl(url.query))) as port_reader:
        arriving = (rtp.Datagram(bytes(packet), clock()) for packet in port_reader.demux())
        format_name, payload_type, datagrams = recognise(arriving)
        if payload_type is not None:
            ordered = rtp.in_order(rtp.of_type(datagrams, payload_type, SILENCE_SECONDS))
            if format_name != "mpegts":
                pictures = rtp.pictures(ordered, format_name, SILENCE_SECONDS)
                packets = (Received(data and padded_packet(data), *times) for data, *times in pictures)
                yield Connection(require_av().CodecContext.create(format_name, "r"), packets)
                return
            datagrams = (
                one._replace(data=rtp.payload(one.data)) for one in ordered if one
            )  # MPEG-TS counts its own losses
        file = DatagramFile(datagrams, OPEN_SECONDS)
        with _open(file, format_name, {}) as container:
            video = _video_of(container)
            yield Connection(video.codec_context, _live(video, file.arrival_of, log))


def _video_of(container: Any) -> Any:
    video = container.streams.best("video") or next(iter(container.streams.video), None)
    if video is None or video.codec_context is None or container.format.name == "tty":  # tty draws text files
        raise DataError("it has no video that FFmpeg can decode")
    return video


def _is_recording(source: str, container: Any) -> bool:
    name, has_length = container.format.name, source.lower().startswith("http") and bool(container.duration)
    return name != "sdp" and (kind_of(source) == "file" or name == "hls" or has_length)


def _arrivals(video: Any, clock: Clock) -> Callable[[Any], Any]:
    """Where the start of a picture is what releases the packet before it, that is when the picture arrived."""
    is_held = video.container.format.name in _UNFRAMED and video.codec_context.name in ("h264", "hevc")
    released = deque([clock()], maxlen=2 if is_held else 1)

    def arrival_of(packet: Any) -> Any:
        released.append(clock())
        return released[0]

    return arrival_of


def _live(video: Any, arrival_of: Callable[[Any], Any], log: Log) -> Iterator[Received]:
    fresh_at = time.monotonic() + BACKLOG_SECONDS
    backlog_has_loss = _tells_of_loss(log)  # it may be in any of the packets that FFmpeg read while opening
    for packet, is_sound in _demuxed(video, log):
        stamp, is_old = arrival_of(packet), time.monotonic() < fresh_at
        is_sound &= not (is_old and backlog_has_loss)
        yield Received(packet if is_sound else None, packet.pts, None if is_old else stamp)


def _paced(video: Any, clock: Clock, log: Log) -> Iterator[Received]:
    """Each packet at its own time. Where times are missing or jump, packets follow at the mean frame rate."""
    interval = 1 / float(video.average_rate or DEFAULT_FPS)
    due, previous = time.monotonic() - interval, None
    for packet, is_sound in _demuxed(video, log):
        ticks = packet.dts
        step = interval if ticks is None or previous is None else float((ticks - previous) * video.time_base)
        due = max(due + (step if 0 < step < SILENCE_SECONDS else interval), time.monotonic() - interval)
        previous = ticks
        time.sleep(max(0, due - time.monotonic()))
        yield Received(packet if is_sound else None, None, clock())


def _demuxed(video: Any, log: Log) -> Iterator[tuple[Any, bool]]:
    """The video's packets, and whether each is free of damage."""
    heard_at, suspects = time.monotonic(), 0
    for packet in video.container.demux():
        if packet.is_corrupt or _tells_of_loss(log):
            suspects = 2  # FFmpeg ends a packet only on seeing the next, so the damage may be in either
        log.clear()
        if packet.stream is video and packet.size:
            yield packet, not suspects
            heard_at, suspects = time.monotonic(), max(suspects - 1, 0)
        elif time.monotonic() - heard_at > SILENCE_SECONDS:
            raise DataError("its video has stopped")


def _tells_of_loss(log: Log) -> bool:
    return any(text.startswith("RTP: missed") for _, _, text in log)
