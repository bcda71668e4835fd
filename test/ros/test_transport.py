import fcntl
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from blob_node import COMMAND, picture

from vrf_perception.errors import ConfigError
from vrf_perception.ros import transport
from vrf_perception.ros.client import running_node
from vrf_perception.ros.tools.peer import Peer
from vrf_perception.ros.tools.process import NodeProcess
from vrf_perception.ros.transport import losses, profiles, shared_memory

needs_segments = pytest.mark.skipif(
    transport.middleware() != profiles.FAST_DDS or shared_memory.free_bytes() < 2**30,
    reason="needs Fast DDS, and room in /dev/shm",
)


@pytest.fixture
def roomy(monkeypatch):
    """An empty environment, on a machine with room in /dev/shm."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(shared_memory, "free_bytes", lambda: 2**30)


def test_private_domains_differ_from_each_other_and_from_the_users(monkeypatch):
    monkeypatch.setattr("random.sample", lambda domains, count: list(domains))
    with transport.private_domain() as first:
        pass
    monkeypatch.setenv("ROS_DOMAIN_ID", str(first))
    with transport.private_domain() as second, transport.private_domain() as third:
        assert len({first, second, third}) == 3


@pytest.mark.parametrize("variable", [*transport.PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"])
def test_the_users_own_fast_dds_settings_are_not_overridden(roomy, variable):
    assert transport.profile_environment()[transport.profile_variable()] == str(transport.profile_path())
    os.environ[variable] = "1"
    assert transport.profile_environment().keys() == {"CYCLONEDDS_URI"}


def test_the_users_cyclone_settings_follow_the_profile_and_so_win(roomy):
    os.environ["CYCLONEDDS_URI"] = "file:///etc/drone.xml"
    ours, theirs = transport.profile_environment()["CYCLONEDDS_URI"].split(",")
    size = ElementTree.fromstring(ours).find(".//SocketReceiveBufferSize").attrib
    assert size == {"max": f"{losses.RECEIVE_BUFFER_BYTES >> 20}MiB"} and theirs == "file:///etc/drone.xml"


def test_on_humble_a_confined_process_gets_the_large_segment_and_no_open_udp(monkeypatch, roomy):
    monkeypatch.setattr(profiles, "release", lambda: profiles.HUMBLE)
    private = transport.loopback_environment(7)
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
    assert private["ROS_LOCALHOST_ONLY"] == "1"
    for variables in (private, transport.profile_environment()):
        profile = ElementTree.parse(variables["FASTRTPS_DEFAULT_PROFILES_FILE"])
        assert [kind.text for kind in profile.iterfind(".//{*}type")] == ["SHM"]
        assert int(profile.find(".//{*}segment_size").text) == shared_memory.SEGMENT_BYTES


def test_a_private_domain_owes_nothing_to_the_users_settings(tmp_path):
    """Each of these alone would stop, hide or slow the node. It takes a new process, as DDS reads them once."""
    for name in ("FASTDDS", "FASTRTPS"):
        (tmp_path / f"DEFAULT_{name}_PROFILES.xml").write_text("<broken")
    settings = dict.fromkeys((*transport.PROFILE_VARIABLES, "CYCLONEDDS_URI"), str(tmp_path / "missing.xml")) | {
        "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",
        "ROS_DISCOVERY_SERVER": "not an address",
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF",
        "ROS_SECURITY_ENABLE": "true",
        "ROS_SECURITY_STRATEGY": "Enforce",
    }
    program = f"""if True:
        import sys
        sys.path.append({str(Path(COMMAND[1]).parent)!r})
        from blob_node import COMMAND, picture
        from vrf_perception.ros.client import running_node
        with running_node(command=COMMAND) as camera:
            camera.connect(timeout=60)
            assert len(camera.detect(picture((8, 8, 40, 20, (0, 0, 255)), size=(1920, 1080))).detections) == 1"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | settings, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b".xml" not in done.stderr, done.stderr


def test_a_middleware_that_needs_a_router_is_replaced_or_else_refused_at_once(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    with pytest.raises(ConfigError, match="not rmw_zenoh_cpp"):
        NodeProcess(command=COMMAND)
    monkeypatch.delitem(sys.modules, "rclpy")
    transport.select_dds()
    assert "RMW_IMPLEMENTATION" not in os.environ


def test_only_segments_whose_owners_are_provably_dead_are_reclaimed(monkeypatch, tmp_path):
    monkeypatch.setattr(shared_memory, "FOLDER", tmp_path)
    dead = [f"{prefix}_{'d' * 16}{suffix}" for prefix in ("fastdds", "fastrtps") for suffix in ("", "_el")]
    alive, starting, without_lock = (f"fastdds_{digit * 16}" for digit in "abc")
    kept = {alive, f"{alive}_el", f"{starting}_el", without_lock, "fastdds_port7000", "fastdds_port7000_el", "psm_1"}
    for name in (*dead, *kept):
        (tmp_path / name).touch()
    with (tmp_path / f"{alive}_el").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shared_memory.reclaim()
    assert {path.name for path in tmp_path.iterdir()} == kept


@needs_segments
def test_the_next_start_reclaims_the_shared_memory_of_a_killed_node():
    with NodeProcess(command=COMMAND) as killed, Peer(killed) as peer:
        (publisher,) = peer.wait_for(lambda: peer.node.get_publishers_info_by_topic("/detections"), "the node")
        assert transport.cure_for_loss([bytes(publisher.endpoint_gid)]) is None  # it is seen to have the profile
        locks = [link.resolve() for link in Path(f"/proc/{killed.process.pid}/fd").iterdir()]
        segments = [Path(str(lock)[:-3]) for lock in locks if re.fullmatch(r"fast\w+_[0-9a-f]{16}_el", lock.name)]
        assert max(segment.stat().st_size for segment in segments) >= shared_memory.SEGMENT_BYTES
        killed.process.kill()
        killed.process.wait()
        with transport.environment(killed.environment), subprocess.Popen(COMMAND) as respawned:
            try:
                peer.process = None  # its death is no error
                peer.wait_for(lambda: not any(map(Path.exists, segments)), "the segments to go", timeout=60)
            finally:
                respawned.terminate()


def test_the_node_runs_with_a_read_only_home():
    read_only = ["env", "-u", "ROS_LOG_DIR", "-u", "ROS_HOME", "HOME=/proc"]  # not even root can write there
    with running_node(command=[*read_only, *COMMAND]) as camera:
        assert len(camera.detect(picture((8, 8, 40, 20, (0, 0, 255)))).detections) == 1


def test_a_small_shared_memory_is_named_in_place_of_the_profile(monkeypatch, roomy):
    monkeypatch.setattr(losses, "middleware", lambda: profiles.FAST_DDS)
    assert "fastdds.xml" in transport.cure_for_loss()
    monkeypatch.setattr(shared_memory, "free_bytes", lambda: 64 * 2**20)
    assert "64 MiB" in transport.cure_for_loss() and "fastdds.xml" not in transport.cure_for_loss()


def test_on_cyclone_an_overflowing_receive_buffer_is_counted_and_gets_its_own_cure(monkeypatch):
    monkeypatch.setattr(losses, "middleware", lambda: profiles.CYCLONE)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        receiver.bind(("127.0.0.1", 0))
        assert receiver.fileno() in losses._udp_sockets()
        monkeypatch.setattr(losses, "_udp_sockets", lambda: [receiver.fileno()])  # without other tests' sockets
        lost = transport.SilentLosses()
        receiver.sendto(bytes(14_000), receiver.getsockname())
        assert lost.poll() == 0 and transport.cure_for_loss() is None
        for _ in range(20):
            receiver.sendto(bytes(14_000), receiver.getsockname())
        assert [lost.poll(), lost.poll()] == [1, 0]

        monkeypatch.setattr(losses, "kernel_limit", lambda: 2**16)
        assert "rmem_max" in transport.cure_for_loss() and ".xml" not in transport.cure_for_loss()
        monkeypatch.setattr(losses, "kernel_limit", lambda: losses.RECEIVE_BUFFER_BYTES)
        assert "cyclonedds.xml" in transport.cure_for_loss() and "rmem_max" not in transport.cure_for_loss()
