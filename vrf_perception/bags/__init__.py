"""rosbag2 files, written and read without ROS."""
