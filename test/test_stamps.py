import pytest

from vrf_perception.stamps import Timeline


@pytest.mark.parametrize(
    ("stamps", "steps"),
    [
        ([10, 10.1, 10.07, 10.2, 10.2], "NEXT LATE NEXT FROZEN"),
        ([10, 12, 14, 16], "GAP GAP GAP"),
        ([10, 10.1, 0, 0.1, 0.2], "NEXT RESTART NEXT NEXT"),
        ([10, 10.1, 0, 10.3, 10.4], "NEXT RESTART RETURN NEXT"),
        ([10, 10.1, 500, 10.3, 10.4], "NEXT GAP RETURN NEXT"),
        ([10, 12, 500, 16, 18], "GAP GAP RETURN GAP"),
        ([0, 2, 4, 6, 0, 2, 4], "GAP GAP GAP RESTART GAP GAP"),
    ],
)
def test_each_kind_of_step_is_told_from_the_others(stamps, steps):
    timeline = Timeline()
    assert [timeline.advance(stamp)[0].name for stamp in stamps] == ["GAP", *steps.split()]


def test_time_goes_on_from_before_a_stray_stamp():
    timeline = Timeline()
    assert [timeline.advance(stamp)[1] for stamp in (10, 500, 10.5)][1:] == [490, 0.5]
