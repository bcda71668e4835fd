"""What each stage of VRF-DETR's decoder adds: AP of the proposals and of each layer, and the sampling offsets.

python benchmarks/decoder_stages.py DATA --weights runs/NAME/last.safetensors --resolution 640
"""

import argparse
from collections import defaultdict

import torch

from vrf_perception.datasets import read_dataset
from vrf_perception.detections import Detections
from vrf_perception.evaluation.classes import ClassMap, Criteria
from vrf_perception.evaluation.protocols import ultralytics
from vrf_perception.evaluation.protocols.matching import Overlaps
from vrf_perception.inference.devices import choose_device
from vrf_perception.inference.layout import plan
from vrf_perception.inference.letterbox import as_tensor, letterbox
from vrf_perception.inference.selection import Candidates, select
from vrf_perception.media.files import read_image
from vrf_perception.networks.checkpoint import find_checkpoint
from vrf_perception.networks.decoder import QUERIES


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--weights")
    parser.add_argument("--resolution", type=int, default=640)
    args = parser.parse_args()
    device, dataset = choose_device("auto"), read_dataset(args.data)
    checkpoint, _ = find_checkpoint("vrf_detr", args.weights)
    class_map = ClassMap(checkpoint.class_names, dataset, Criteria())
    network = checkpoint.network().to(device, memory_format=torch.channels_last)
    network.decoder.training = True  # returns every stage; its norms stay in evaluation mode
    offsets, results = defaultdict(list), defaultdict(list)
    for number, layer in enumerate(network.decoder.layers, 1):
        layer.cross.register_forward_pre_hook(
            lambda cross, inputs, name=f"layer {number}": offsets[name].append(cross.sampling_offsets(inputs[0]).abs())
        )

    for record in dataset:
        layout = plan((record.height, record.width), args.resolution)
        canvas = letterbox(as_tensor(read_image(record.path))[None], layout).to(device)
        outputs = {name: x.cpu() for name, x in network(canvas.flip(-1).permute(0, 3, 1, 2) / 255).items()}
        chosen = outputs["proposal_logits"][0].amax(-1).argsort(descending=True)[:QUERIES]
        stages = {"proposals": (outputs["proposal_boxes"][0, chosen], outputs["proposal_logits"][0, chosen])}
        for number, stage in enumerate(zip(outputs["layer_boxes"][:, 0], outputs["layer_logits"][:, 0], strict=True)):
            stages[f"layer {number + 1}"] = stage
        for name, (boxes, logits) in stages.items():
            raw = Detections(boxes.numpy(), logits.sigmoid().numpy())
            for form, found in (("raw", raw), ("suppressed", select(Candidates(boxes.numpy(), logits.numpy()), 0))):
                in_source = Detections(layout.to_source(found.xyxy, layout.views[0]), found.scores)
                results[name, form].append(class_map.rows(in_source))

    print(f"{len(dataset)} images at {args.resolution} px, Ultralytics 8.0 metric")
    print(f"{'':10} {'AP / AP50':>12} {'suppressed':>12}  offsets: median, largest (4 is the box's edge)")
    for name in stages:
        scores = [ultralytics.score(Overlaps(dataset.records, results[name, form])) for form in ("raw", "suppressed")]
        figures = [f"{100 * score['AP']:.1f} / {100 * score['AP50']:.1f}" for score in scores]
        spread = torch.cat([x.flatten() for x in offsets[name]]) if name in offsets else None
        reach = "" if spread is None else f"{spread.median():.1f}, {spread.max():.1f}"
        print(f"{name:10} {figures[0]:>12} {figures[1]:>12}  {reach}")


if __name__ == "__main__":
    main()
