# Every object that the vehicle's cameras have found so far, the highest score first.
# The stamp is the latest frame's. The frame_id is the node's `world_frame`, by default that of the vehicle's pose.

std_msgs/Header header
MapObject[] objects
