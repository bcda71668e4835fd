# PX4 or ArduPilot through MAVROS, whose topics are under mavros/ in this node's namespace. See docs/autopilots.md.
# MAVROS does not know where the camera is: set camera_mount or gimbal_topic, or publish the mount on TF.
/**:
  ros__parameters:
    geolocation: true
    pose_topic: mavros/local_position/pose
    attitude_topic: mavros/imu/data  # the pose holds the latest of these, without its stamp
    fix_topic: mavros/global_position/global
    # camera_mount: [0.1, 0.0, -0.1, 0.0, 90.0, 0.0]  # x, y, z, roll, pitch, yaw: straight down
    # gimbal_topic: mavros/gimbal_control/device/attitude_status
    # range_topic: mavros/rangefinder/rangefinder  # ArduPilot
