"""Proximal matching learns the true prox of a Laplace prior, and L2 and L1 training do not.

    python -m examples.laplace [FIGURE.png]

With x ~ Laplace(0, 1) and unit Gaussian noise, the prox of R(x) = |x| is soft thresholding at 1
(Fang, Buchanan and Sulam, 2024). Each network is trained in PyTorch and exported. Its curves come
from the ONNX file.
"""

import copy
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import proxedge
from proxedge.export import proximal_matching

TARGET = 0.08
NOISY, CLEAN = np.linspace(-4, 4, 161, dtype=np.float32), np.linspace(-3, 3, 25, dtype=np.float32)


class Potential(nn.Module):
    """A convex function of each pixel: a positive sum of softplus ramps, and α·x²."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.sign = nn.Buffer(torch.tensor([1.0, -1.0]).repeat(width // 2))
        self.knot = nn.Parameter(torch.linspace(0, 5, width))
        self.log_weight = nn.Parameter(torch.full((width,), -1.3))
        self.log_slope = nn.Parameter(torch.full((width,), 1.5))

    def forward(self, x: Tensor) -> Tensor:
        slope = self.log_slope.exp()
        ramps = nn.functional.softplus(slope * (self.sign * x[..., None] - self.knot))
        return (ramps @ (self.log_weight.exp() / slope) + 1e-3 * x**2).sum((1, 2, 3))


def train(network: Potential, loss: Callable[[Tensor], Tensor], steps: int, rate: float) -> None:
    optimiser = torch.optim.Adam(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        clean = torch.distributions.Laplace(0.0, 1.0).sample((8192, 1, 1, 1))
        noisy = (clean + torch.randn_like(clean)).requires_grad_()
        (denoised,) = torch.autograd.grad(network(noisy).sum(), noisy, create_graph=True)
        optimiser.zero_grad()
        loss(denoised - clean).backward()
        optimiser.step()
        schedule.step()


def trained_networks(seed: int = 0) -> dict[str, Potential]:
    torch.manual_seed(seed)
    mean, median = Potential(), Potential()
    train(mean, lambda error: error.square().mean(), 400, 0.03)
    train(median, lambda error: error.abs().mean(), 400, 0.03)
    mode = copy.deepcopy(median)
    for gamma, rate in ((0.5, 0.03), (0.25, 0.02), (0.1, 0.01)):
        train(mode, functools.partial(proximal_matching, gamma=gamma), 1000, rate)
    return {"L2": mean, "L1": median, "proximal matching": mode}


def curves(network: Potential, model: Path) -> tuple[np.ndarray, np.ndarray]:
    """f on `NOISY`, and R − R(0) on `CLEAN`, which is read from flat 4×4 images."""
    proxedge.export_model(network, out=model, network_range=(0, 1), sigma=1)
    prox = proxedge.denoiser(model, device="cpu")(NOISY[None], 1).ravel()
    entries = proxedge.prior(CLEAN[:, None, None] * np.ones((4, 4), np.float32), model=model)
    values = np.array([entry["value"] for entry in entries]) / 16
    return prox, values - values[len(CLEAN) // 2]


def main(out: str = "laplace.png") -> None:
    figure = Figure((8, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    soft = np.sign(NOISY) * np.maximum(np.abs(NOISY) - 1, 0)
    left.plot(NOISY, soft, color="0.8", linewidth=6, label="truth")
    right.plot(CLEAN, np.abs(CLEAN), color="0.8", linewidth=6)
    errors = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, network in trained_networks().items():
            prox, regulariser = curves(network, Path(folder) / "laplace.onnx")
            left.plot(NOISY, prox, label=name)
            right.plot(CLEAN, regulariser)
            errors[name] = np.abs(prox - soft).mean()
            misfit = np.abs(regulariser - np.abs(CLEAN)).mean()
            print(f"{name:>17}: mean error {errors[name]:.3f} in f, {misfit:.3f} in R")
    left.set(xlabel="noisy value", ylabel="f", title="The learned proximal operator")
    right.set(xlabel="x", ylabel="R(x) − R(0)", title="Its regulariser")
    left.legend(frameon=False)
    figure.savefig(out, dpi=110)
    if errors["proximal matching"] >= TARGET:
        raise SystemExit(f"The error in f is above its target of {TARGET}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
