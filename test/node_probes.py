"""Ways to look at a running node from outside."""

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import Image

from vrf_perception.ros.messages import byte_array, make_header

PATIENCE = 60


def image(fields, stamp_ns=1):
    return Image(header=make_header(stamp_ns, "camera"), **fields | {"data": byte_array(fields["data"])})


def status(peer, part, condition=lambda status, values: True):
    """The first fresh status of a camera's topic, or of "model", that meets the condition, and its values."""
    matches = []

    def on_diagnostics(message):
        for one in message.status:
            values = {entry.key: entry.value for entry in one.values}
            if one.name.endswith(f": {part}") and condition(one, values):
                matches.append((one, values))

    return first(peer, DiagnosticArray, "/diagnostics", 10, on_diagnostics, matches)


def latched(peer, message_type, topic):
    return peer.latched(message_type, topic)


def first(peer, message_type, topic, qos, callback, results):
    subscription = peer.node.create_subscription(message_type, topic, callback, qos)
    try:
        return peer.wait_for(lambda: results, f"the expected message on {topic}", PATIENCE)[0]
    finally:
        peer.destroy(peer.node.destroy_subscription, subscription)


def parameter(peer, name):
    response = peer.call(GetParameters, "/detector/get_parameters", GetParameters.Request(names=[name]))
    return parameter_value_to_python(response.values[0])


def own_lines(node):
    """What a node has printed. Fast DDS adds a line when another test's process takes a port at the same moment."""
    return [line for line in node.output.splitlines() if "RTPS_TRANSPORT_SHM" not in line]
