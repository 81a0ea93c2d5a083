"""The input-convex network of Fang, Buchanan and Sulam (2024)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxedge.export.training.winograd import Winograd
from proxedge.runtime.models.manifest import Check

MNIST_SIDE = 28


class InputConvex(nn.Module):
    """ψ of `lpn_mnist`, or of `lpn_128` for any `side` that is a multiple of 16, under the names of
    the authors' checkpoints.

    With act = softplus(β·)/β, h ← act(lin(h) + res(x resized)). After `fold`, which is called once
    the weights are loaded, it carries βh instead, so that no activation is scaled.
    """

    def __init__(self, side: int, channels: int, hidden: int, beta: float, alpha: float) -> None:
        super().__init__()
        self.side, self.beta, self.alpha = side, beta, alpha
        large = side != MNIST_SIDE
        strides = (2, 1, 2, 1, 2) if large else (2, 1, 2)

        def layers(width: int, bias: bool) -> list[nn.Module]:
            last = (
                nn.Conv2d(width, 64, side // 8, bias=bias)
                if large
                else nn.Linear(49 * width, 64, bias)
            )
            return [*(nn.Conv2d(width, hidden, 3, s, 1, bias=bias) for s in strides), last]

        first = nn.Conv2d(channels, hidden, 3, 1, 1, bias=large)
        self.lin: Any = nn.ModuleList([first, *layers(hidden, False), nn.Linear(64, 1, large)])
        self.res: Any = nn.ModuleList(layers(channels, True))

    @torch.no_grad()
    def fold(self) -> None:
        """Put the weights in the form that runs fastest."""
        for parameter in (*self.lin[0].parameters(), *self.res.parameters()):
            parameter *= self.beta
        self.lin[-1].weight /= self.beta
        self.beta = 1
        if self.side != MNIST_SIDE:
            self.lin[2] = Winograd(self.lin[2], self.side // 2)
            self.lin[4] = Winograd(self.lin[4], self.side // 4)

    def _act(self, z: Tensor) -> Tensor:
        return functional.softplus(z, self.beta)

    def _first_two(self, x: Tensor) -> Tensor:
        """lin.1(act(lin.0(x))), with the four pixels of each 2×2 block kept apart.

        lin.1 has stride 2, so it meets even rows with its middle tap and odd rows with the others.
        The largest activation is then never assembled, forwards or backwards.
        """
        first, second = self.lin[:2]
        padded, taps = functional.pad(x, (1, 1, 1, 1)), (slice(1, 2), slice(0, 3, 2))
        parts = []
        for row, column in ((0, 0), (0, 1), (1, 0), (1, 1)):
            z = functional.conv2d(padded[:, :, row:, column:], first.weight, first.bias, stride=2)
            h = functional.pad(self._act(z), (column, 0, row, 0))
            parts.append(functional.conv2d(h, second.weight[:, :, taps[row], taps[column]]))
        return sum(parts[1:], parts[0])

    def forward(self, x: Tensor) -> Tensor:
        def resized(h: Tensor) -> Tensor:
            return functional.interpolate(x, h.shape[2:], mode="bilinear")

        def dense(layer: Any, image: Tensor) -> Tensor:
            return functional.linear(image.flatten(1), layer.weight.flatten(1), layer.bias)

        h = self._act(self._first_two(x) + self.res[0](x))
        for lin, res in zip(self.lin[2:-2], self.res[1:-1], strict=True):
            h = self._act(lin(h) + res(resized(h)))
        h = self._act(dense(self.lin[-2], h) + dense(self.res[-1], resized(h)))
        return self.lin[-1](h)[:, 0] + self.alpha * x.square().sum(3).sum((1, 2))

    def proofs(self) -> dict[str, Check]:
        """Softplus is convex and rises, so non-negative weights keep every unit convex in x.

        Every unit is also Lipschitz, so only α‖x‖² grows quadratically.
        """
        negative = [f"lin.{i}" for i, layer in enumerate(self.lin) if i and layer.weight.min() < 0]
        convex, alpha = not negative and self.alpha >= 0, f"α = {self.alpha:g}"
        signs = f"{', '.join(negative)} has negative weights" if negative else alpha
        facts = {
            "gradient": (True, "f is derived from ψ by the chain rule"),
            "convex": (convex, "no weight from lin.1 on is negative" if convex else signs),
            "smooth": (True, "ψ is analytic"),
            "strongly_convex": (convex and self.alpha > 0, alpha),
            "slow_growth": (self.alpha < 0.5, f"ψ is Lipschitz but for α‖x‖², and {alpha}"),
        }
        return {
            name: Check(holds=holds, by="proof", detail=why) for name, (holds, why) in facts.items()
        }


class TrainedInputConvex(nn.Module):
    """f = ∇ψ by autograd, with the authors' β, α and first weights."""

    def __init__(self, side: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.potential = InputConvex(side, channels, hidden, beta=100, alpha=1e-6)
        for layer in self.potential.lin[1:]:
            layer.weight.data.normal_(-10, 0.1).exp_()

    def forward(self, x: Tensor) -> Tensor:
        is_learning = torch.is_grad_enabled()
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(self.potential(x).sum(), x, create_graph=is_learning)[0]

    def keep_convex(self) -> None:
        for layer in self.potential.lin[1:]:
            layer.weight.data.clamp_(min=0)
