# ArduPilot's AP_DDS, without MAVROS. See docs/autopilots.md.
# ArduPilot does not know where the camera is: set camera_mount or gimbal_topic, or publish the mount on TF.
/**:
  ros__parameters:
    geolocation: true
    autopilot: ardupilot
    pose_topic: ap/pose/filtered
    fix_topic: ap/navsat  # ap/navsat/navsat0 up to ArduPilot 4.5
    # camera_mount: [0.1, 0.0, -0.1, 0.0, 90.0, 0.0]  # x, y, z, roll, pitch, yaw: straight down
