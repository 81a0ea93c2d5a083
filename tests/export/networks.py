"""Tiny networks, as a user would write them."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from proxedge.runtime.models.network import Network
from tests.toys import HOST


class Convex(nn.Module):
    """A two-layer input-convex potential, unless `sign` is negative."""

    def __init__(self, channels=1, sign=1, activation=functional.softplus):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Conv2d(channels, 4, 3, padding=1)
        self.second = nn.Conv2d(4, 2, 3, stride=2)
        self.second.weight.data = sign * self.second.weight.data.abs()
        self.activation = activation

    def forward(self, x):
        h = self.activation(self.second(self.activation(4 * self.first(x))))
        return h.sum((1, 2, 3)) / 8 + 0.01 * x.square().sum((1, 2, 3))


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def denoiser(seed=0):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 1, 1))
    network[1].running_mean.normal_()
    return network


def assert_same_answers(model, module, shape):
    x = torch.rand(shape)
    expected = torch.cat([module(image[None].clone()).detach() for image in x])
    np.testing.assert_allclose(Network(model, HOST)(x.numpy()), expected, atol=1e-5)
