import pytest
from hypothesis import given
from hypothesis import strategies as st

from vrf_perception.errors import ConfigError
from vrf_perception.settings import Settings
from vrf_perception.settings.sources import kind_of, redact

PIPELINE = 'rtspsrc location="rtsp://cam/a,b" latency=0 ! decodebin ! video/x-raw, width=640, height=480 ! appsink'


@pytest.mark.parametrize(
    ("given_as", "parsed"),
    [
        ("", ()),
        ("http://cam/video?size=640,480", ("http://cam/video?size=640,480",)),
        ("flight 1, north.mp4", ("flight 1, north.mp4",)),
        (PIPELINE, (PIPELINE,)),
        ("rtsp://a/1,udp://:5600, /dev/video0", ("rtsp://a/1", "udp://:5600", "/dev/video0")),
        (f"[rtsp://a/1?x=#2, '{PIPELINE}', '']", ("rtsp://a/1?x=#2", PIPELINE, "")),
        (["a,b.mp4", PIPELINE], ("a,b.mp4", PIPELINE)),
    ],
)
def test_commas_spaces_and_quotes_stay_in_their_source(given_as, parsed):
    assert Settings(source=given_as).source == parsed


def test_each_camera_needs_its_own_source():
    with pytest.raises(ConfigError, match="source needs one value for each of the 2 cameras"):
        Settings(cameras="a,b", source="rtsp://cam/1").check_together()


def test_kinds():
    sources = ["RTSP://cam", "/dev/v4l/by-id/usb-cam", PIPELINE, "videotestsrc!appsink", "wow! great.mp4", "a.mp4"]
    assert [kind_of(source) for source in sources] == ["url", "device", "pipeline", "pipeline", "file", "file"]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("rtsp://192.168.144.25:8554/main.264", "rtsp://192.168.144.25:8554/main.264"),
        ("rtsp://admin:p@ss/w#rd@[::1]:554/live", "rtsp://***@[::1]:554/live"),
        ("http://cam/video?token=abc", "http://cam/video?***"),
        ("http://cam/video?token=abc@def", "http://***"),
        ("rtsp://cam/user=admin_password=abc_channel=1.sdp", "rtsp://cam/***"),
        ("rtmp://host/live/abcd-efgh-ijkl-mnop", "rtmp://host/live/***"),
        ("admin:abc@cam/live", "***"),
        ("rtspsrc location=rtsp://admin:abc@cam ! fakesink", "rtspsrc ***"),
        ("v4l2src device=/dev/video0 ! appsink", "v4l2src device=/dev/video0 ! appsink"),
    ],
)
def test_what_is_shown_of_a_source(source, shown):
    assert redact(source) == redact(shown) == shown


@given(
    st.text("@:/?#&=%, '\"!é", max_size=3),
    st.sampled_from(
        [
            "rtsp://admin:{}@cam:554/live",
            "http://cam/video?user=a&token={}",
            "rtsp://cam/user=a&password={}&channel=1",
            "rtsp:/admin:{}@cam",
            "rtspsrc user-pw={} ! appsink",
        ]
    ),
)
def test_no_part_of_a_secret_is_shown_whatever_it_holds(middle, form):
    source = form.format(f"SECRET{middle}SECRET")
    assert "SECRET" not in redact(source) + repr(Settings(source=[source]))
