"""Opens a URL, a V4L2 device or a file with FFmpeg, set up for low latency."""

import io
import ipaddress
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from vrf_perception.errors import DataError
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
_MAX_DATAGRAMS_TO_RECOGNISE = 2000  # two seconds at 10 Mbit/s
_TS_PACKET_BYTES = 188
_RTP_MPEG_TS, _RTP_DYNAMIC = 33, range(96, 128)  # payload types


def open_container(source: str) -> Any:
    """A PyAV input container. It raises `DataError` or one of PyAV's errors, whose text may hold the password."""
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
    scheme = scheme.lower()
    if scheme in ("udp", "rtp"):
        return _open_udp(rest)
    return _open(f"{scheme}://{rest}", None, _RTSP | _RTP | _UDP if scheme.startswith("rtsp") else {})


def is_recording(source: str, container: Any) -> bool:
    """Whether packets come as fast as they are read, and not at the camera's pace."""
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


def _open_udp(address: str) -> Any:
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
    with _open(f"udp://{endpoint}", "data", options | {"raw_packet_size": str(_MAX_DATAGRAM_BYTES)}) as datagrams:
        format_name, payload_type = _recognise(map(bytes, datagrams.demux()))
    if payload_type is None:
        return _open(f"udp://{endpoint}", format_name, options)
    encoding = {"h264": "H264", "hevc": "H265", "mpegts": "MP2T"}[format_name]
    connection = f"c=IN {'IP6' if ':' in host else 'IP4'} {host}"
    sdp = f"v=0\n{connection}\nm=video {port} RTP/AVP {payload_type}\na=rtpmap:{payload_type} {encoding}/90000\n"
    return _open(io.BytesIO(sdp.encode()), "sdp", _RTP | _FROM_SDP | options)


def _recognise(datagrams: Iterator[bytes]) -> tuple[str, int | None]:
    """FFmpeg's name for what the datagrams carry, and their RTP payload type if they are RTP."""
    previous = b""
    for _, datagram in zip(range(_MAX_DATAGRAMS_TO_RECOGNISE), datagrams, strict=False):
        # Two in a row are needed, since a piece of a bare stream may begin with any byte.
        pair, previous = (previous, datagram), datagram
        if all(one[::_TS_PACKET_BYTES].strip(b"G") == b"" and len(one) >= _TS_PACKET_BYTES for one in pair):
            return "mpegts", None
        if all(len(one) > 12 and one[0] >> 6 == 2 for one in pair) and pair[0][8:12] == datagram[8:12]:  # one SSRC
            payload_type = datagram[1] & 0x7F
            if payload_type == _RTP_MPEG_TS:
                return "mpegts", payload_type
            if payload_type in _RTP_DYNAMIC and (codec := _codec_of_unit(_rtp_payload(datagram))):
                return codec, payload_type
        elif datagram.startswith((b"\0\0\1", b"\0\0\0\1")) and (codec := _codec_of_unit(datagram.lstrip(b"\0")[1:])):
            return codec, None
    raise DataError("its datagrams are neither MPEG-TS nor H.264 nor H.265, bare or in RTP")


def _rtp_payload(datagram: bytes) -> bytes:
    """What follows the header of RFC 3550, with its list of sources and its extension."""
    start = 12 + 4 * (datagram[0] & 0x0F)
    if datagram[0] & 0x10:
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4], "big")
    return datagram[start:]


def _codec_of_unit(unit: bytes) -> str | None:
    """The codec of a NAL unit or an RTP fragment, if its header is one that only that codec commonly sends."""
    if len(unit) < 2 or unit[0] & 0x80:
        return None
    if unit[0] >> 1 in (1, 19, 20, 21, 32, 35, 48, 49) and not unit[0] & 1 and unit[1] == 1:
        return "hevc"  # a slice, VPS, delimiter, aggregate or fragment, of the base layer
    return "h264" if unit[0] & 0x1F in (1, 5, 7, 9, 24, 28) else None  # a slice, SPS, delimiter, aggregate or fragment
