"""Frames to canvases, on any device."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vrf_perception.inference.layout import Layout

PADDING = 114

# Frames are often read-only views of a message, and nothing here writes to them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def as_tensor(bgr: np.ndarray) -> Tensor:
    """The frame as a tensor; copied only if it is a flipped view, which torch cannot represent."""
    return torch.from_numpy(bgr if min(bgr.strides) >= 0 else bgr.copy())


def letterbox(frames: Tensor, layout: Layout) -> Tensor:
    """Antialiased canvases [B * views, H, W, 3] of frames [B, h, w, 3], in the frames' type and channel order."""
    source = frames.permute(0, 3, 1, 2)
    resized = {
        size: source if size == layout.source else F.interpolate(source, size, mode="bilinear", antialias=True)
        for size in {view.scaled for view in layout.views}
    }
    canvases = frames.new_full((len(frames), len(layout.views), *layout.canvas, 3), PADDING)
    for index, (scaled, top, left, height, width) in enumerate(layout.views):
        window = resized[scaled][..., top : top + height, left : left + width]
        canvases[:, index, :height, :width] = window.permute(0, 2, 3, 1)
    return canvases.flatten(0, 1)
