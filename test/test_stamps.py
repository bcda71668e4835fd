from random import Random

import pytest

from vrf_perception.stamps import ClockOffset, MissingStamps, Timeline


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


def test_missing_stamps_go_on_from_the_last_real_one():
    stamps = MissingStamps()
    assert [stamps.fill(*each) for each in ((0, 500), (0, 501), (7, 502), (0, 504), (10, 505))] == [0, 1, 7, 9, 10]


def test_another_clock_is_followed_by_its_least_delayed_message_and_through_a_jump():
    clock, random = ClockOffset(), Random(0)
    for step in range(600):
        now, epoch = 5000 + step / 30, 4990 if step < 300 else -1.7e9
        clock.observe(now - epoch, now + 0.002 + random.expovariate(1 / 0.03))
        if step % 300 > 60:
            assert clock.seconds == pytest.approx(epoch, abs=0.012)


def test_the_backlog_of_a_stalled_link_keeps_its_times_but_this_clock_may_be_set():
    clock = ClockOffset()
    for stamp in (step / 30 for step in range(300)):
        arrival = 500 + (6 + stamp / 1000 if 3 < stamp < 6 else stamp)
        clock.observe(stamp, arrival)
        assert clock.seconds == pytest.approx(500, abs=0.02)
    for stamp in (10 + step / 30 for step in range(40)):
        clock.observe(stamp, 900 + stamp)
    assert clock.seconds == pytest.approx(900)


@pytest.mark.parametrize("step", [-0.9, -0.2, -0.04, 0.04, 0.2, 0.9])
@pytest.mark.parametrize("whose", ["other", "own"])
def test_a_small_step_of_either_clock_is_followed_within_a_second_or_so(whose, step):
    clock, random = ClockOffset(), Random(0)
    for index in range(300):
        now, shift = index / 30, step * (index >= 150)
        stamp, arrival = (now + shift, 500 + now) if whose == "other" else (now, 500 + now + shift)
        clock.observe(stamp, arrival + random.expovariate(1 / 0.005))
        if index % 150 > 35:
            assert clock.seconds == pytest.approx(arrival - stamp, abs=0.01)


@pytest.mark.parametrize(("observed", "other"), [(30, 1.8e9), (1.8e9, 30)])
def test_a_topic_that_is_on_the_other_side_of_a_jump_of_the_clock_is_timed_by_its_arrival(observed, other):
    clock, now = ClockOffset(), 1.7e9
    clock.observe(observed, now)
    assert clock.convert(observed - 0.25, now + 1) == now - 0.25
    assert clock.convert(other, now + 1) == now + 1
