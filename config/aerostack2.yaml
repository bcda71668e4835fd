# Aerostack2. Launch with the drone's namespace, such as namespace:=drone0. See docs/autopilots.md.
# The camera's mount comes from TF.
/**:
  ros__parameters:
    geolocation: true
    image_topic: sensor_measurements/camera/image_raw  # in Gazebo; drivers built on as2_core publish .../camera/image
    pose_topic: self_localization/pose
    fix_topic: sensor_measurements/gps
