# What became of one frame that the detector node worked on. Times are in milliseconds.

# The frame's own header.
std_msgs/Header header

# Why the frame has no Detection2DArray. Empty when it has one.
string failure

# Objects published for this frame.
uint32 detections

# Frames of this camera that a newer one replaced, in total since the node was configured.
uint64 dropped

# From the frame's stamp until its detections were published, on the node's clock. NaN if either reads zero.
float64 age_ms

# From the frame's arrival until its detections were published: the sum of the next four.
float64 latency_ms
float64 wait_ms
float64 decode_ms
float64 detect_ms
float64 publish_ms

# Tracking, geolocation and drawing, which follow the detections.
float64 extras_ms

# The detector's own stages, which are part of detect_ms.
string[] stage_names
float64[] stage_ms
