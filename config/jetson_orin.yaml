# Jetson AGX Orin and Orin NX. A starting point: check the rate in /diagnostics.
/**:
  ros__parameters:
    model: vrf_detr
    resolution: 960
    precision: fp16
    device: cuda
