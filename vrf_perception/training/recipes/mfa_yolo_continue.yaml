# Continues the shipped MFA-YOLO-n on VisDrone, on one 80 GB GPU.
# To distil VRF-DETR into it, at fewer steps a minute, add: --set teacher=vrf_detr teacher_share=0.125
model: mfa_yolo_n
minutes: 7
batch: 48
learning_rate: 0.003
zoom: [0.55, 1.25]
rare_classes: 0.25
turn_top_down: 0.75
ignored_regions: background  # as the papers' metric treats them

# Judged once, on a slice of train. The shipped weights saw that slice, so an earlier checkpoint would flatter itself.
val: holdout
validations: 1
validation_images: 100
