import copy

import pytest
import torch
from torch import nn

from vrf_perception.networks.blocks import Conv
from vrf_perception.training.optimizer import Optimizer
from vrf_perception.training.recipe import Recipe


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(Conv(8, 32, 3), nn.Conv2d(32, 4, 1)).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("method", ["adamw", "sgd"])
def test_updates_equal_torchs_own(method):
    network = small_network()
    twin = copy.deepcopy(network)
    ours = Optimizer(network, Recipe(optimizer=method, momentum=0.9, weight_decay=0.01))
    matrices, vectors = ([p for p in twin.parameters() if (p.dim() > 1) == wanted] for wanted in (True, False))
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0}]
    theirs = (
        torch.optim.AdamW(groups, 0.01, (0.9, 0.99))
        if method == "adamw"
        else torch.optim.SGD(groups, 0.01, 0.9, nesterov=True)
    )
    for size in (0.1, 100, 1, 0.1):  # the second is clipped
        x = torch.randn(2, 8, 6, 6)
        gradients = torch.autograd.grad(size * network(x).square().mean(), ours.parameters)
        ours.step(ours.flatten(gradients), torch.tensor(0.01))
        theirs.zero_grad()
        (size * twin(x).square().mean()).backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 10)
        theirs.step()
    for mine, reference in zip(network.parameters(), twin.parameters(), strict=True):
        assert torch.allclose(mine, reference, atol=1e-5)


def test_muon_moves_a_matrix_equally_along_every_direction_of_its_gradient():
    network = small_network()
    optimizer, weight = Optimizer(network, Recipe(weight_decay=0)), network[0].conv.weight
    gradients = {parameter: torch.randn(parameter.shape) for parameter in optimizer.parameters}
    gradients[weight] *= torch.logspace(0, -1.5, 32)[:, None, None, None]
    before = weight.detach().clone()
    optimizer.step(optimizer.flatten(list(gradients.values())), torch.tensor(0.01))
    update = (before - weight.detach()).flatten(1) / (0.01 * 0.2 * 72**0.5)
    left, _, right = torch.linalg.svd(gradients[weight].flatten(1), full_matrices=False)
    assert torch.linalg.matrix_norm(update - left @ right, 2) < 0.4
