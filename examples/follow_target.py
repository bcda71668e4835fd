#!/usr/bin/env python3
"""Follows one target: publishes where to fly to stay above it.

    ros2 run vrf_perception follow_target.py --ros-args -p class_id:=car -p height:=30.0

It takes the target whose id is `target_id`, or else the best-scoring one of its class, and never changes its mind.
While that target is out of sight or too uncertain, it publishes nothing. `follow/goal` is connected to no autopilot:
limits, geofence and obstacles are for your planner. The goal's z is as uncertain as the target's: by 15 m or more,
until the ground has been measured.
"""

import contextlib

import rclpy
from geometry_msgs.msg import PoseStamped
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node

from vrf_msgs.msg import Target, TargetArray


class Follower(Node):
    def __init__(self) -> None:
        super().__init__("follow_target")
        self.target_id = int(self.parameter("target_id", 0))
        self.class_id = str(self.parameter("class_id", "car"))
        self.height = float(self.parameter("height", 30.0))  # metres above the target
        self.lead = float(self.parameter("lead", 1.0))  # seconds ahead of it
        self.max_std = float(self.parameter("max_std", 5.0))  # metres of error on the map, as `is_certain` counts it
        self.goals = self.create_publisher(PoseStamped, "follow/goal", 1)
        self.create_subscription(TargetArray, "targets", self.on_targets, 1)

    def parameter(self, name: str, default: float | str) -> float | str:
        return self.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True)).value

    def is_certain(self, target: Target) -> bool:
        """Leaves out the error that is due to the ground's height, which a hovering drone cannot know.

        That error lies along the line of sight, so flying towards the target removes it.
        """
        (xx, _, xz), (_, yy, yz), (_, _, zz) = target.position_covariance.reshape(3, 3)
        return xx + yy - ((xz**2 + yz**2) / zz if zz else 0) <= self.max_std**2

    def on_targets(self, message: TargetArray) -> None:
        usable = [target for target in message.targets if self.is_certain(target)]
        if not self.target_id and (wanted := [target for target in usable if target.class_id == self.class_id]):
            self.target_id = max(wanted, key=lambda target: target.score).id
            self.get_logger().info(f"following {self.class_id} {self.target_id}")
        for target in usable:
            if target.id == self.target_id:
                goal = PoseStamped(header=message.header)
                goal.pose.position.x = target.position.x + self.lead * target.velocity.x
                goal.pose.position.y = target.position.y + self.lead * target.velocity.y
                goal.pose.position.z = target.position.z + self.height
                self.goals.publish(goal)


if __name__ == "__main__":
    rclpy.init()
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(Follower())
