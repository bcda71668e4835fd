"""The wire format: ROS messages as CDR bytes, written and read without rclpy."""
