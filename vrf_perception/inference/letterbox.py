"""Frames to canvases, on any device."""

import warnings

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vrf_perception.inference.layout import FrameLayout

PADDING = 114

# Frames are often read-only views of a message, and nothing here writes to them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def as_tensor(bgr: np.ndarray) -> Tensor:
    """The frame as a tensor; copied only if it is a flipped view, which torch cannot represent."""
    return torch.from_numpy(bgr if min(bgr.strides) >= 0 else bgr.copy())


def _windows(frames: Tensor, layout: FrameLayout) -> list[Tensor]:
    """Each view [B, height, width, 3] of frames [B, h, w, 3], antialiased."""
    source = frames.permute(0, 3, 1, 2)
    resized = {
        size: source if size == layout.source else F.interpolate(source, size, mode="bilinear", antialias=True)
        for size in {view.scaled for view in layout.views}
    }
    return [resized[size][..., y : y + h, x : x + w].permute(0, 2, 3, 1) for size, y, x, h, w in layout.views]


def letterbox(frames: Tensor, layout: FrameLayout) -> Tensor:
    """Canvases [B * views, H, W, 3] of frames [B, h, w, 3], in the frames' type and channel order."""
    canvases = frames.new_full((len(frames), len(layout.views), *layout.canvas, 3), PADDING)
    for index, window in enumerate(_windows(frames, layout)):
        canvases[:, index, : window.shape[1], : window.shape[2]] = window
    return canvases.flatten(0, 1)


def letterbox_on_host(bgr: np.ndarray, layout: FrameLayout) -> list[np.ndarray]:
    """One frame's canvases [H, W, 3]. Padding with torch would wake its threads, which spin against a runtime's."""
    height, width = layout.canvas
    windows = (window[0].numpy() for window in _windows(as_tensor(bgr)[None], layout))
    return [
        cv2.copyMakeBorder(x, 0, height - x.shape[0], 0, width - x.shape[1], cv2.BORDER_CONSTANT, value=[PADDING] * 3)
        for x in windows
    ]
