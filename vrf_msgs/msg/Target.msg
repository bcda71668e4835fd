# One tracked object on the ground, in the frame of the TargetArray's header (x east, y north, z up).

uint64 id                       # the same number as Detection2D.id on `tracks`
string class_id                 # as on `detections`
float64 score

geometry_msgs/Point position    # the ground under the object's centre, in metres
float64[9] position_covariance  # row-major, in square metres

geometry_msgs/Vector3 velocity  # in metres a second; zero, with a large covariance, until the object was seen twice
float64[9] velocity_covariance  # row-major, in (m/s)^2

bool has_fix                    # whether the next three are known; they are NaN otherwise
float64 latitude                # degrees, WGS 84
float64 longitude
float64 altitude                # metres, on the datum of the NavSatFix
