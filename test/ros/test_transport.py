import os

import pytest

from vrf_perception.ros import transport


def test_private_domains_differ_from_each_other_and_from_the_users(monkeypatch):
    monkeypatch.setattr(transport.random, "sample", lambda domains, count: list(domains))
    with transport.private_domain() as first:
        pass
    monkeypatch.setenv("ROS_DOMAIN_ID", str(first))
    with transport.private_domain() as second, transport.private_domain() as third:
        assert len({first, second, third}) == 3


@pytest.mark.parametrize("variable", [*transport.PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS_LOCALHOST_ONLY"])
def test_the_users_own_transport_settings_are_not_overridden(monkeypatch, variable):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(transport, "has_room_for_segment", lambda: True)
    assert list(transport.profile_environment().values()) == [str(transport.profile_path())]
    os.environ[variable] = "1"
    assert transport.profile_environment() == {}
