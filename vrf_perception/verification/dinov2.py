"""DINOv2-small (Oquab et al., 2023), frozen: a vision transformer that describes a crop by a vector."""

import torch
import torch.nn.functional as F
from torch import Tensor

PATCH = 14  # pixels
WIDTH, HEADS, LAYERS = 384, 6, 12
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of red, green and blue, as in its training


class Dinov2:
    """Runs straight from the published tensors, under their names, for square crops of `side` pixels."""

    def __init__(self, tensors: dict[str, Tensor], side: int, device: torch.device) -> None:
        self._grid = side // PATCH
        tensors = tensors | {"positions": _positions(tensors["embeddings.position_embeddings"], self._grid)}
        self._tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
        self._device = device

    @torch.no_grad()
    def __call__(self, bgr: Tensor) -> Tensor:
        """[N, 2 * WIDTH] for uint8 crops [N, side, side, 3]: the class token, and the mean of the 4 middle patches."""
        x = self._embed(bgr.to(self._device))  # [N, 1 + grid², WIDTH]
        for index in range(LAYERS):
            x = self._block(x, f"encoder.layer.{index}")
        x = self._norm(x, "layernorm")
        patches = x[:, 1:].unflatten(1, (self._grid, self._grid))
        middle = slice(self._grid // 2 - 1, self._grid // 2 + 1)
        return torch.cat((x[:, 0], patches[:, middle, middle].mean((1, 2))), 1).cpu()

    def _embed(self, bgr: Tensor) -> Tensor:
        rgb = bgr.flip(3) / 255
        pixels = ((rgb - rgb.new_tensor(MEAN)) / rgb.new_tensor(STD)).permute(0, 3, 1, 2)
        patches = F.conv2d(pixels, *self._layer("embeddings.patch_embeddings.projection"), stride=PATCH)
        class_token = self._tensors["embeddings.cls_token"].expand(len(bgr), -1, -1)
        return torch.cat((class_token, patches.flatten(2).mT), 1) + self._tensors["positions"]

    def _block(self, x: Tensor, name: str) -> Tensor:
        attended = self._attend(self._norm(x, f"{name}.norm1"), f"{name}.attention")
        x = x.addcmul(attended, self._tensors[f"{name}.layer_scale1.lambda1"])
        hidden = F.gelu(self._linear(self._norm(x, f"{name}.norm2"), f"{name}.mlp.fc1"))
        return x.addcmul(self._linear(hidden, f"{name}.mlp.fc2"), self._tensors[f"{name}.layer_scale2.lambda1"])

    def _attend(self, x: Tensor, name: str) -> Tensor:
        query, key, value = (  # [N, HEADS, tokens, WIDTH / HEADS] each
            self._linear(x, f"{name}.attention.{part}").unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = F.scaled_dot_product_attention(query, key, value)
        return self._linear(mixed.transpose(1, 2).flatten(2), f"{name}.output.dense")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, *self._layer(name))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, (WIDTH,), *self._layer(name), eps=1e-6)

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]


def _positions(stored: Tensor, grid: int) -> Tensor:
    """The positional encoding [1, 1 + patches, WIDTH], resampled from the grid that it was trained on."""
    trained = round((stored.shape[1] - 1) ** 0.5)
    patches = stored[:, 1:].mT.unflatten(2, (trained, trained))
    resampled = F.interpolate(patches, (grid, grid), mode="bicubic")
    return torch.cat((stored[:, :1], resampled.flatten(2).mT), 1)
