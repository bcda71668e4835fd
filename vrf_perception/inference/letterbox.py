"""Frames to canvases, on any device."""

import math
from types import SimpleNamespace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vrf_perception.inference.layout import FrameLayout

PADDING = 114  # the grey level round a frame, as in training
# torch's antialiased uint8 resize is vectorised for AVX only. Without, as on a Jetson, it is 15 times slower.
TORCH_RESIZES_FAST = torch.backends.cpu.get_cpu_capability().startswith("AVX")


def as_tensor(bgr: np.ndarray) -> Tensor:
    """The frame as a tensor to read from; copied only if it is a flipped view, which torch cannot represent."""
    if min(bgr.strides) < 0:
        return torch.from_numpy(bgr.copy())
    # torch warns about a read-only array, such as a view of a message, so it gets the same memory without that flag.
    interface = bgr.__array_interface__ | {"data": (bgr.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, owner=bgr)))


def _resize(images: Tensor, size: tuple[int, int], antialias: bool = True) -> Tensor:
    """Images [B, 3, h, w] at a new (height, width)."""
    return images if size == images.shape[2:] else F.interpolate(images, size, mode="bilinear", antialias=antialias)


def _resize_on_host(bgr: np.ndarray, size: tuple[int, int], antialias: bool = True) -> np.ndarray:
    if not antialias:
        return cv2.resize(bgr, size[::-1], interpolation=cv2.INTER_LINEAR)
    if TORCH_RESIZES_FAST:
        packed = np.ascontiguousarray(bgr).reshape(1, *bgr.shape)  # torch's own copy would wake its threads
        # Torch would scale the width first, which is the slower pass, on every row of the frame.
        fewer_rows = _resize(as_tensor(packed.transpose(0, 3, 1, 2)), (size[0], bgr.shape[1]))
        return _resize(fewer_rows, size).numpy()[0].transpose(1, 2, 0)
    # Shrinking by s, torch's filter has a variance of s² / 6 pixels², of which linear interpolation brings 1 / 6.
    sigma = math.sqrt(max((max(bgr.shape[:2]) / max(size)) ** 2 - 1, 0) / 6)
    taps = 2 * round(2 * sigma) + 1
    return cv2.resize(cv2.GaussianBlur(bgr, (taps, taps), sigma), size[::-1], interpolation=cv2.INTER_LINEAR)


def letterbox(frames: Tensor, layout: FrameLayout, dtype: torch.dtype | None = None) -> Tensor:
    """Canvases [B * views, H, W, 3] of frames [B, h, w, 3], in the frames' channel order, and their type by default."""
    source = frames.permute(0, 3, 1, 2)
    if dtype is not None:  # CUDA resizes planes, so converting to them here saves it a copy of the whole frame
        source = source.to(dtype, memory_format=torch.contiguous_format)
    sizes = {view.scaled for view in layout.views}
    resized = {size: _resize(source, size, layout.antialias).permute(0, 2, 3, 1) for size in sizes}
    canvases = source.new_full((len(frames), len(layout.views), *layout.canvas, 3), PADDING)
    for index, (size, y, x, h, w, (above, left)) in enumerate(layout.views):
        canvases[:, index, above : above + h, left : left + w] = resized[size][:, y : y + h, x : x + w]
    return canvases.flatten(0, 1)


def letterbox_on_host(bgr: np.ndarray, layout: FrameLayout) -> list[np.ndarray]:
    """One frame's canvases [H, W, 3]. Padding with torch would wake its threads, which spin against a runtime's."""
    height, width = layout.canvas
    resized = {size: _resize_on_host(bgr, size, layout.antialias) for size in {view.scaled for view in layout.views}}
    canvases = []
    for size, y, x, h, w, (above, left) in layout.views:
        window, borders = resized[size][y : y + h, x : x + w], (above, height - h - above, left, width - w - left)
        canvases.append(cv2.copyMakeBorder(window, *borders, cv2.BORDER_CONSTANT, value=[PADDING] * 3))
    return canvases
