# Continues the shipped VRF-DETR on VisDrone, on one 80 GB GPU. The decoder restarts, bounded and with denoising.
model: vrf_detr
minutes: 11
batch: 24
learning_rate: 0.002
offset_limit: 8
mixup: 0.3
rare_classes: 0.25
turn_top_down: 0.75
ignored_regions: background  # as the papers' metric treats them

# Judged once, on a slice of train. The shipped weights saw that slice, so an earlier checkpoint would flatter itself.
val: holdout
validations: 1
validation_images: 100
