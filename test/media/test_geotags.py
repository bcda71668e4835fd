import math

import hypothesis
import hypothesis.strategies as st
import PIL.Image
import pytest
from geotagged import HOME, write_photo
from PIL.TiffImagePlugin import IFDRational

from vrf_perception.errors import DataError
from vrf_perception.media.geotags import Lens, read_geotag
from vrf_perception.media.subtitles import read_subtitles

NAN = math.nan
DEWARP = {"DewarpData": " 2018-09-07;3657,3650,-4,23,-0.27,0.11,0.001,0.0001,-0.03", "CalibratedFocalLength": 3666}
DEWARP |= {"CalibratedOpticalCenterX": 2736, "CalibratedOpticalCenterY": 1824}


def values(tag):
    numbers = tag.latitude, tag.longitude, tag.height, tag.heading, tag.pitch, tag.focal_35mm
    return pytest.approx(numbers, nan_ok=True, abs=1e-6)


def subtitles(folder, *texts, encoding="utf-8"):
    cues = (f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{text}\n\n" for n, text in enumerate(texts))
    (folder / "a.srt").write_text("".join(cues), encoding)
    return folder / "a.srt"


def test_a_photo_gives_its_place_and_direction(tmp_path):
    tag = read_geotag(write_photo(tmp_path / "a.jpg", 0, 0, heading=-131.3, pitch=60, exif={41988: 2.0}))
    assert values(tag) == (*HOME, 40, -131.3, 60, 48)
    assert (tag.altitude, tag.lens, tag.is_rtk) == (240, None, False)


def test_xmp_has_the_finer_position_and_the_lens(tmp_path):
    tag = read_geotag(
        write_photo(tmp_path / "a.jpg", 0, 0, GpsLatitude=24.5, GpsLongtitude=120.9, RtkFlag=50, **DEWARP)
    )
    assert (tag.latitude, tag.longitude, tag.is_rtk) == (24.5, 120.9, True)
    assert tag.lens == Lens(5472, 3648, (3657, 3650), (-4, 23), (-0.27, 0.11, 0.001, 0.0001, -0.03))
    assert not any(read_geotag(write_photo(tmp_path / "b.jpg", 0, 0, DewarpFlag=1, **DEWARP)).lens.distortion)
    with pytest.raises(DataError, match="DewarpData"):
        read_geotag(write_photo(tmp_path / "c.jpg", 0, 0, **DEWARP | {"DewarpData": "2018-09-07;1,2"}))


def test_xmp_that_an_editor_rewrote_as_elements(tmp_path):
    PIL.Image.new("RGB", (8, 8)).save(path := tmp_path / "a.png")
    assert not read_geotag(path).has_position
    xmp = b"<rdf:RDF><drone:GimbalPitchDegree>-45.0</drone:GimbalPitchDegree></rdf:RDF>"
    path.write_bytes(path.read_bytes() + xmp)
    assert read_geotag(path).pitch == 45


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[focal_len: 24.00] [dzoom_ratio: 2.00], [latitude: 53.1] [longitude: -6.2] [rel_alt: 5.4 abs_alt: -124.7] "
            "[gb_yaw: -162.8 gb_pitch: -80.0 gb_roll: 0.0] [shift x: 0.00, y: 0.00]",
            (53.1, -6.2, 5.4, -162.8, 80, 48),
        ),
        (
            "[focal_len : 240] [dzoom_ratio: 10000, delta:0],[latitude : -34.8] [longtitude : -57.8] [altitude: 74.7]",
            (-34.8, -57.8, NAN, NAN, NAN, 24),
        ),
        ("HOME(8.2,47.4) 2017.08.05 14:11:51\nGPS(8.3,47.5,16) BAROMETER:1.9", (47.5, 8.3, 1.9, NAN, NAN, NAN)),
        ("GPS(8.3,47.5,16) Hb:1.9 Hs:7.0", (47.5, 8.3, 1.9, NAN, NAN, NAN)),
        ("GPS(36.6,-6.1,0.0M) BAROMETER:13.7M", (36.6, -6.1, 13.7, NAN, NAN, NAN)),
        ("GPS(39.9,116.3,69) BAROMETER(91.2)", (39.9, 116.3, 91.2, NAN, NAN, NAN)),
        ("GPS(W: 8.3, S: 47.5, 16m) H 9.5m", (-47.5, -8.3, 9.5, NAN, NAN, NAN)),
        (
            "F/5.6, RTK (-58.8, -34.2, 15), HOME (-58.9, -34.3, -57.98m), D 698.70m, H 85.80m, H.S 2.00m/s, "
            "F.PRY (2.7°, -7.0°, 11.1°), G.PRY (-24.4°, 0.0°, 110.4°)",
            (-34.2, -58.8, 85.8, 110.4, 24.4, NAN),
        ),
        ("[latitude: 0.785398163] [longitude: -1.570796327]", (45, -90, NAN, NAN, NAN, NAN)),
        ("GPS (n/a, n/a, 0), H n/a", (NAN,) * 6),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_each_dialect_of_subtitles(tmp_path, text, expected, encoding):
    first, second = read_subtitles(subtitles(tmp_path, text, text, encoding=encoding))
    assert (first.stamp, second.stamp, values(second)) == (0, 1, expected)


def test_home_is_in_the_order_of_the_position(tmp_path):
    (tag,) = read_subtitles(subtitles(tmp_path, "HOME(8.2,47.4) GPS(8.3001,47.5,16)"))
    assert (tag.home, tag.rounding) == ((47.4, 8.2), 1e-4)


@hypothesis.given(st.integers(0, 130))
def test_a_file_cut_anywhere_never_gives_a_wrong_number(tmp_path_factory, length):
    path = subtitles(
        tmp_path_factory.mktemp("srt"), "[latitude: 53.125] [longitude: 116.25] [rel_alt: 105.5 abs_alt: 7.0]"
    )
    path.write_bytes(path.read_bytes()[:length])
    if length < len("1\n00:00:00,000 --> 00:00:01,0"):
        with pytest.raises(DataError, match="no subtitle"):
            read_subtitles(path)
        return
    (tag,) = read_subtitles(path)
    pairs = zip((tag.latitude, tag.longitude, tag.height), (53.125, 116.25, 105.5), strict=True)
    assert all(math.isnan(found) or found == true for found, true in pairs)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Avata360.SRT", (53.36508, 6.460739, 5.4, -162.8, 0, 28)),
        ("MAVIC3.srt", (3.41531, -3.3744, -2.4, NAN, NAN, 24)),
        ("Mini5PRO.SRT", (53.365108, 6.460719, 6, NAN, NAN, 24)),
        ("air2s.srt", (41.424724, 2.234156, NAN, NAN, NAN, 24)),
        ("broken_incomplete2.SRT", (-34.86995, -57.823395, NAN, NAN, NAN, 28)),
        ("m2zoom.SRT", (31.452012, 74.398751, NAN, NAN, NAN, 24)),
        ("matrice_300.srt", (36.6146, -6.112, 0.3, NAN, NAN, NAN)),
        ("mavic_air.SRT", (NAN,) * 6),
        ("mavic_pro.SRT", (-20.2533, 149.0251, 1.9, NAN, NAN, NAN)),
        ("p4_rtk.SRT", (-34.237922, -58.851745, 85.8, 110.4, 24.4, NAN)),
    ],
)
def test_real_subtitles(shared, name, expected):
    assert values(read_subtitles(shared / "data/dji-srt" / name)[0]) == expected


def test_a_ratio_of_zero_to_zero_is_unknown(tmp_path):
    digital_zoom = {41988: IFDRational(0, 0)}  # as a Phantom 3 writes it
    assert read_geotag(write_photo(tmp_path / "a.jpg", 0, 0, exif=digital_zoom)).focal_35mm == 24
