"""The order in which the node applies changes of parameters."""

import time

import blob_node
from blob_node import FINISH_BUILD, SLOW_TO_BUILD, picture
from node_probes import PATIENCE, parameter
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.parameter import Parameter
from vision_msgs.msg import LabelInfo

from vrf_perception.ros.client import running_node

SERVICES = {SetParameters: "set_parameters", SetParametersAtomically: "set_parameters_atomically"}
# The thread that has the request for a threshold of 0.1 is held up before it applies it, as any thread may be.
HELD_UP = blob_node.command_with(
    "import time; from rclpy.parameter import Parameter as P; read = P.from_parameter_msg;"
    "P.from_parameter_msg = lambda message: time.sleep(message.value.double_value == 0.1) or read(message)"
)


def client_of(peer, service_type):
    """It has been answered once, so the node knows it."""
    client = peer.node.create_client(service_type, f"/detector/{SERVICES[service_type]}")
    replies = []
    while not any(reply.done() for reply in replies):  # a request is lost until each side has discovered the other
        assert len(replies) < 10 * PATIENCE
        replies.append(client.call_async(service_type.Request()))
        time.sleep(0.1)
    return client


def ask(client, name, value):
    return client.call_async(client.srv_type.Request(parameters=[Parameter(name, value=value).to_parameter_msg()]))


def test_the_last_of_a_burst_of_changes_is_the_one_in_force():
    with running_node(command=HELD_UP) as camera:
        peer = camera.peer
        client = client_of(peer, SetParameters)
        replies = [ask(client, "threshold", value) for value in (0.1, 0.2, 0.3, 0.75)]
        peer.wait_for(lambda: all(reply.done() for reply in replies), "the replies", PATIENCE)
        assert all(reply.result().results[0].successful for reply in replies)
        assert parameter(peer, "threshold") == peer.latched(LabelInfo, "label_info").threshold == 0.75


def test_changes_on_two_services_wait_behind_a_slow_one_in_order_and_one_too_many_is_refused():
    short_queue = "from vrf_perception.ros.node import changes; changes.MAX_WAITING = 2"
    with running_node(command=blob_node.command_with(short_queue)) as camera:
        peer = camera.peer
        single, atomic = (client_of(peer, service_type) for service_type in SERVICES)
        replies = [ask(single, "resolution", SLOW_TO_BUILD)]
        peer.wait_for(lambda: "building" in peer.process.output, "the build", PATIENCE)
        for client, value in ((single, 0.2), (atomic, 0.3), (single, 0.4)):
            replies.append(ask(client, "threshold", value))
            camera.detect(picture())  # so that the request has arrived before the next is sent
        peer.wait_for(replies[3].done, "the refusal", PATIENCE)
        assert "still waiting" in replies[3].result().results[0].reason and not replies[1].done()
        camera.detect(picture(order=FINISH_BUILD))
        peer.wait_for(lambda: all(reply.done() for reply in replies), "the replies", PATIENCE)
        assert parameter(peer, "threshold") == 0.3
