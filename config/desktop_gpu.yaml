# A desktop or laptop NVIDIA GPU: the most accurate model, at a size that keeps small objects.
/**:
  ros__parameters:
    model: vrf_detr
    resolution: 1280
    precision: fp16
    device: cuda
