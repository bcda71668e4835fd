# The objects of one frame that could be placed on the ground.
# The stamp is the frame's. The frame_id is the node's `world_frame`, by default that of the vehicle's pose.

std_msgs/Header header
Target[] targets
uint32 unplaced                 # objects that were tracked in this frame but have no trustworthy position
