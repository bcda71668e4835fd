# The layouts of the types outside ROS's core that this package uses (vision_msgs is 4.1), in the concatenated form that
# bags store. scripts/setup generates the types from it where ROS does not provide them.
================================================================================
MSG: vision_msgs/Point2D
float64 x
float64 y
================================================================================
MSG: vision_msgs/Pose2D
vision_msgs/Point2D position
float64 theta
================================================================================
MSG: vision_msgs/BoundingBox2D
vision_msgs/Pose2D center
float64 size_x
float64 size_y
================================================================================
MSG: vision_msgs/BoundingBox3D
geometry_msgs/Pose center
geometry_msgs/Vector3 size
================================================================================
MSG: vision_msgs/ObjectHypothesis
string class_id
float64 score
================================================================================
MSG: vision_msgs/ObjectHypothesisWithPose
vision_msgs/ObjectHypothesis hypothesis
geometry_msgs/PoseWithCovariance pose
================================================================================
MSG: vision_msgs/Detection2D
std_msgs/Header header
vision_msgs/ObjectHypothesisWithPose[] results
vision_msgs/BoundingBox2D bbox
string id
================================================================================
MSG: vision_msgs/Detection2DArray
std_msgs/Header header
vision_msgs/Detection2D[] detections
================================================================================
MSG: vision_msgs/Detection3D
std_msgs/Header header
vision_msgs/ObjectHypothesisWithPose[] results
vision_msgs/BoundingBox3D bbox
string id
================================================================================
MSG: vision_msgs/Detection3DArray
std_msgs/Header header
vision_msgs/Detection3D[] detections
================================================================================
MSG: vision_msgs/VisionClass
uint16 class_id
string class_name
================================================================================
MSG: vision_msgs/LabelInfo
std_msgs/Header header
vision_msgs/VisionClass[] class_map
float32 threshold
================================================================================
MSG: vision_msgs/VisionInfo
std_msgs/Header header
string method
string database_location
int32 database_version
================================================================================
MSG: tf2_msgs/TFMessage
geometry_msgs/TransformStamped[] transforms
================================================================================
MSG: ffmpeg_image_transport_msgs/FFMPEGPacket
std_msgs/Header header
int32 width
int32 height
string encoding
uint64 pts
uint8 flags
bool is_bigendian
uint8[] data
================================================================================
MSG: foxglove_msgs/CompressedVideo
builtin_interfaces/Time timestamp
string frame_id
uint8[] data
string format
