"""Small ONNX detectors of bright rectangles, in each layout that Ultralytics exports."""

import io

import onnx
import torch
import torch.nn.functional as F

NAMES = {0: "red thing", 1: "green", 2: "=blue"}


class Rectangles(torch.nn.Module):
    """For each colour, the box round its pixels: once exactly, and once a pixel larger with a lower score."""

    def __init__(self, layout, classes, score):
        super().__init__()
        self.layout, self.score, self.colours = layout, score, torch.nn.Conv2d(3, classes, 1)
        self.colours.weight.data = (1.5 * torch.eye(3) - 0.5)[:classes, :, None, None].clone()
        self.colours.bias.data.zero_()

    def forward(self, images):
        masks = (self.colours(images) > 0.5).float()
        edges = []
        for present in (masks.amax(2), masks.amax(3)):
            place = torch.ones_like(present).cumsum(2)
            edges.append(((place + 1e4 * (1 - present)).amin(2) - 1, (place * present).amax(2)))
        boxes = torch.stack([edges[0][0], edges[1][0], edges[0][1], edges[1][1]], 2)
        scores = self.score * masks.amax((2, 3))[:, :, None] * torch.eye(masks.shape[1])
        if self.layout == "anchors":
            boxes, scores = torch.cat([boxes, boxes + 1], 1), torch.cat([scores, scores / 2], 1)
        sized = torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], 2)
        best, index = scores.max(2, keepdim=True)
        if self.layout == "anchors_with_sigmoid":  # as YOLO's head ends
            return torch.cat([sized.transpose(1, 2), (scores.transpose(1, 2) * 20 - 15.803).sigmoid()], 1)
        if self.layout == "anchors":
            return torch.cat([sized, scores], 2).transpose(1, 2)
        if self.layout == "selected":
            return torch.cat([boxes, best, index.float()], 2)
        sized = sized / torch.tensor([images.shape[3], images.shape[2]] * 2)
        sized = sized + 0 * F.grid_sample(images, torch.zeros(1, 1, 1, 2), align_corners=False).sum()  # as a DETR has
        return torch.cat([sized, scores] if self.layout == "queries" else [sized, best, index.float()], 2)


def write(path, layout, size=(128, 160), classes=3, batch=1, dynamic=False, score=0.9, **metadata):
    file, axes = io.BytesIO(), {"images": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    network = Rectangles(layout, classes, score)
    torch.onnx.utils.export(
        network, torch.zeros(batch, 3, *size), file, input_names=["images"], opset_version=17, dynamic_axes=axes
    )
    model = onnx.load_from_string(file.getvalue())
    names = {index: NAMES[index] for index in range(classes)}
    onnx.helper.set_model_props(model, {"names": str(names), "imgsz": str(list(size)), "task": "detect"} | metadata)
    onnx.save(model, path)
    return path
