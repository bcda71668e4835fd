"""Times the training step in its plain and its fastest form, in one run, and checks that their gradients agree.

python benchmarks/training_step.py DATA --recipe mfa_yolo_continue
"""

import argparse
import logging
import tempfile
import time

import torch

from vrf_perception.training.machine import Machine
from vrf_perception.training.recipe import Recipe
from vrf_perception.training.run import Run


def canvases_a_second(run: Run, steps: int) -> float:
    """With planning on the host included. A rate of zero leaves the weights as they are."""
    began = time.perf_counter()
    for number in range(steps):
        run.step(run.mosaic.batch(number, 0), 0)
    run.step.losses()
    return steps * run.recipe.batch / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", default="mfa_yolo_continue")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    torch.backends.cudnn.benchmark = True
    changes = {name: getattr(args, name) for name in ("batch", "resolution") if getattr(args, name)}
    recipe, machine = Recipe.load(args.recipe, **changes), Machine(precision=args.precision, backend="compiled")
    with tempfile.TemporaryDirectory() as out, Run(args.data, recipe, out, machine) as run:
        print(f"{run.start.architecture.model}, {recipe.batch} canvases of {recipe.canvas_size}, on {run.hardware}")
        began = time.perf_counter()
        for number in range(args.steps):
            run.mosaic.batch(number, 0)
        print(f"planning a step on the host: {1000 * (time.perf_counter() - began) / args.steps:.1f} ms")

        canvases_a_second(run, 3)
        plain = canvases_a_second(run, args.steps)
        expected, began = run.step.gradient()[1], time.perf_counter()
        run.step.speed_up(*run.speed_ups)
        waited = time.perf_counter() - began
        agreement = torch.cosine_similarity(run.step.gradient()[1], expected, 0)
        fast = canvases_a_second(run, args.steps)
        print(f"eager: {plain:.1f} canvases/s")
        print(f"{run.step.form}: {fast:.1f} canvases/s, {fast / plain:.2f} times as fast, ready after {waited:.0f} s")
        print(f"cosine between their gradients: {agreement:.4f}")


if __name__ == "__main__":
    main()
