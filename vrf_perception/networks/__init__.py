"""VRF-DETR and MFA-YOLO, their checkpoints, and their rewriting for inference.

A network takes RGB in 0..1, [B, 3, H, W], with H and W multiples of 32. It returns a dict with `logits`
[B, N, classes] and `boxes` [B, N, 4], both fp32, the boxes as x1, y1, x2, y2 in input pixels. In training mode the
dict also holds what the losses need. Equation numbers are those of the papers:

- VRF-DETR: "An Efficient Aerial Image Detection with Variable Receptive Fields".
- MFA-YOLO: "MFA-YOLO: a multi-feature aggregation approach for small-object detection method in drone imagery".
"""
