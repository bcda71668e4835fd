# VRF-DETR as its paper trains it (table 1, the RT-DETR series).
model: vrf_detr
scratch: true
epochs: 300
batch: 8
resolution: 640
canvas: [640, 640]
optimizer: adamw
learning_rate: 0.0001
momentum: 0.9
warmup_steps: 2000
final_rate: 0.01

# The paper states none of these.
decay_share: 1
weight_decay: 0.0001
zoom: [0.5, 1.5]
ignored_regions: background  # as the paper's metric treats them
