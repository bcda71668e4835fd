# No GPU. Install the cpu extra, so that the node can use OpenVINO.
/**:
  ros__parameters:
    model: mfa_yolo_n
    resolution: 640
    precision: auto
    device: cpu
