import os

os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # the nodes that the tests start inherit it
