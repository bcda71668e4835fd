# PX4 over uXRCE-DDS, without MAVROS. It needs the px4_msgs that match the firmware. See docs/autopilots.md.
# PX4 does not know where the camera is: set camera_mount or gimbal_topic, or publish the mount on TF.
/**:
  ros__parameters:
    geolocation: true
    autopilot: px4
    pose_topic: fmu/out/vehicle_odometry
    fix_topic: fmu/out/vehicle_global_position
    # camera_mount: [0.1, 0.0, -0.1, 0.0, 90.0, 0.0]  # x, y, z, roll, pitch, yaw: straight down
    # gimbal_topic: fmu/out/gimbal_device_attitude_status
