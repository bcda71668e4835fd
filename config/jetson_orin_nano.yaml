# Jetson Orin Nano. A starting point: check the rate in /diagnostics.
/**:
  ros__parameters:
    model: mfa_yolo_n
    resolution: 960
    precision: fp16
    device: cuda
