# MFA-YOLO as its paper trains it, except that the paper starts from YOLOv8 weights. Add --model for s or m.
model: mfa_yolo_n
scratch: true
epochs: 300
batch: 8
resolution: 640
canvas: [640, 640]
optimizer: sgd
learning_rate: 0.01
momentum: 0.937
weight_decay: 0.0005
warmup_steps: 2427  # three epochs of VisDrone's 6,471 images
box_gain: 7.5
class_gain: 0.5
distribution_gain: 1.5
mosaic: 0
mixup: 0

# The paper states none of these.
decay_share: 1
zoom: [0.5, 1.5]
ignored_regions: background  # as the paper's metric treats them
