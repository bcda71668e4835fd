"""The detector node, its message conversion, and a client for it. Only this package imports rclpy."""
