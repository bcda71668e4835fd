"""Opens a URL, a V4L2 device or a file with FFmpeg, set up for low latency, and times its packets' arrival."""

import io
import ipaddress
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from vrf_perception.errors import DataError
from vrf_perception.media.datagrams import RTP_MPEG_TS, DatagramFile, recognise, rtp_payload
from vrf_perception.media.ffmpeg import require_av
from vrf_perception.settings.sources import kind_of

OPEN_SECONDS = 5.0  # a camera may answer only at its next key frame
SILENCE_SECONDS = 3.0  # without a packet, after which a connection is taken to be dead
_LOW_LATENCY = {
    "analyzeduration": "1",  # µs; FFmpeg would study five seconds of the stream before giving its first packet
    "fpsprobesize": "0",
    "fflags": "-genpts",  # which holds packets back to work out missing times
}
_RTP = {
    "max_delay": "50000",  # µs of waiting for a packet that may only be out of order
    "reorder_queue_size": "500",  # packets; without a queue, as over TCP by default, FFmpeg reports no loss
}
_UDP = {
    "buffer_size": str(4 << 20),  # bytes: a 4K key frame, which comes in one burst; the kernel caps it at rmem_max
    "overrun_nonfatal": "1",
}
_RTSP = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # TCP loses no packets, and crosses firewalls
_FROM_SDP = {"protocol_whitelist": "file,udp,rtp"}
_MAX_DATAGRAM_BYTES = 65536
_UNFRAMED = ("rtsp", "sdp", "mpegts", "h264", "hevc")  # formats in which FFmpeg ends a picture only at the next one


class Connection(NamedTuple):
    container: Any  # of PyAV
    arrival_of: Callable[[Any], Any]  # the clock's reading when a video packet began to arrive; call it once for each
    is_recording: bool = False  # whether packets come as fast as they are read, and not at the camera's pace


@contextmanager
def connect(source: str, clock: Callable[[], Any]) -> Iterator[Connection]:
    """It raises `DataError`, or one of PyAV's errors, whose text may hold the password."""
    scheme, _, address = source.partition("://")
    if scheme.lower() in ("udp", "rtp"):
        yield from _listen(address, clock)
        return
    with _open_source(source) as container:
        if _is_recording(source, container):
            yield Connection(container, lambda _: clock(), is_recording=True)
        else:
            yield Connection(container, _arrivals(container, clock))


def _open_source(source: str) -> Any:
    kind = kind_of(source)
    if kind == "device":
        device, _, options = source.partition("?")
        return _open(device, "v4l2", dict(parse_qsl(options)))
    if kind == "file":
        path = Path(source).expanduser().absolute()
        if path.suffix.lower() == ".sdp":
            return _open(str(path), "sdp", _RTP | _UDP | _FROM_SDP)
        return require_av().open(str(path), metadata_errors="replace")
    scheme, _, rest = source.partition("://")
    return _open(f"{scheme.lower()}://{rest}", None, _RTSP | _RTP | _UDP if scheme.lower().startswith("rtsp") else {})


def _arrivals(container: Any, clock: Callable[[], Any]) -> Callable[[Any], Any]:
    """Where the start of a picture is what releases the packet before it, that is when the picture arrived."""
    released = deque([clock()], maxlen=2)

    def arrival_of(packet: Any) -> Any:
        released.append(clock())
        is_held = container.format.name in _UNFRAMED and packet.stream.codec_context.name in ("h264", "hevc")
        return released[0 if is_held else 1]

    return arrival_of


def _is_recording(source: str, container: Any) -> bool:
    name = container.format.name
    return name not in ("rtsp", "sdp") and (
        kind_of(source) == "file" or name == "hls" or (source.lower().startswith("http") and bool(container.duration))
    )


def _open(target: Any, format_name: str | None, options: dict[str, str]) -> Any:
    return require_av().open(
        target,
        format=format_name,
        container_options=_LOW_LATENCY | options,
        timeout=(OPEN_SECONDS, SILENCE_SECONDS),
        metadata_errors="replace",
    )


def _listen(address: str, clock: Callable[[], Any]) -> Iterator[Connection]:
    """Listens for MPEG-TS, H.264 or H.265, bare or in RTP. For RTP it writes the SDP that FFmpeg needs."""
    try:
        url = urlsplit(f"udp://{address}")
        host, port = url.hostname or "0.0.0.0", url.port
    except ValueError:
        port = None
    if not port:
        raise DataError("it needs the port to listen on, as in udp://0.0.0.0:5600")
    host = "127.0.0.1" if host == "localhost" else host
    options = dict(_UDP)
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:  # FFmpeg would listen on every interface
            options["localaddr"] = host
    options |= parse_qsl(url.query)
    endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with _open(f"udp://{endpoint}", "data", options | {"raw_packet_size": str(_MAX_DATAGRAM_BYTES)}) as port_reader:
        datagrams = map(bytes, port_reader.demux())
        format_name, payload_type = recognise(datagrams)
        if payload_type in (None, RTP_MPEG_TS):
            file = DatagramFile(map(rtp_payload, datagrams) if payload_type else datagrams, clock, OPEN_SECONDS)
            with _open(file, format_name, {}) as container:
                yield Connection(container, file.arrival_of)
            return
    connection, encoding = f"c=IN {'IP6' if ':' in host else 'IP4'} {host}", "H264" if format_name == "h264" else "H265"
    sdp = f"v=0\n{connection}\nm=video {port} RTP/AVP {payload_type}\na=rtpmap:{payload_type} {encoding}/90000\n"
    with _open(io.BytesIO(sdp.encode()), "sdp", _RTP | _FROM_SDP | options) as container:
        yield Connection(container, _arrivals(container, clock))
