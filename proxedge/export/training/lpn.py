"""A learned proximal network that meets the convergence theorem's conditions by construction.

W is a tight frame (WᵀW = I) of 8×8 filters at stride 2, and z = Wx. Each group g pools the
energy of some channels, u_g = a_g Σ_c A_gc z_c² + b_g, with a > 0, A ≥ 0, and columns of A that
sum to 1. The constant channel is in no group. With sums over positions and groups,

    m(x) = Σ (softplus(−b_g) − softplus(−u_g)) / 2a_g
    ψ(x) = c·½‖x‖² − κ·m(x),                    with κ < c < 1
    f(x) = ∇ψ(x) = c·x − κ·Wᵀ(z · Aᵀ sigmoid(−u))

Since softplus(u) = u + softplus(−u), ½‖x‖² − m(x) is a constant, plus half the constant channel's
energy, plus Σ softplus(u_g)/2a_g. That is convex and smooth. So ψ is convex with α = (c − κ)/2 to
spare, and m ≥ 0 keeps it below c·½‖x‖².

Coefficients whose group is quiet are removed, and the others are kept.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from proxedge.runtime.models.manifest import Check

_SIDE, _STRIDE = 8, 2
_PAD = _SIDE - _STRIDE  # so that every pixel is under equally many filters
_C, _KAPPA = 0.9999, 0.998


@dataclass(frozen=True)
class _Weights:
    frame: Tensor
    """W, `[channels, colours, side, side]`."""
    members: Tensor
    """A, `[groups, channels]`."""
    slope: Tensor
    """a."""
    bias: Tensor
    """b."""


def _cosines(length: int) -> Tensor:
    index = torch.arange(length)
    return functional.normalize(torch.cos(math.pi * (index + 0.5) * index[:, None] / length))


class FrameLPN(nn.Module):
    """The form that is trained: free parameters, mapped onto weights that meet the constraints."""

    def __init__(self, sigma: float, colours: int = 1, groups: int = 64) -> None:
        super().__init__()
        self.sigma, self.colours = sigma, colours
        taper = torch.sin(math.pi * (torch.arange(_SIDE) + 1.5) / (_SIDE + 2))
        # The factors on parameters, here and below, set how fast each one learns.
        self.window = nn.Parameter(torch.outer(taper, taper).log() / 0.3)
        basis = torch.kron(_cosines(colours), torch.kron(_cosines(_SIDE), _cosines(_SIDE)))
        self.filters = nn.Parameter(basis[1:] / 0.3)
        axes = (torch.arange(float(length)) for length in (colours, _SIDE, _SIDE))
        frequencies = torch.cartesian_prod(*axes)[1:]
        centres = frequencies[torch.linspace(0, len(frequencies) - 1, groups).round().long()]
        nearness = (-torch.cdist(centres, frequencies).square() / 2).clamp_min(-5)
        self.members = nn.Parameter(nearness / 4 + 0.05 * torch.randn_like(nearness))
        self.slope = nn.Parameter(torch.zeros(groups))
        self.bias = nn.Parameter(torch.zeros(groups))

    def weights(self) -> _Weights:
        """An orthonormal basis, under a window whose shifted squares sum to 1, is a tight frame."""
        window = (0.3 * self.window.double()).exp().view(-1, _STRIDE, _SIDE // _STRIDE, _STRIDE)
        window = (window / window.square().sum((0, 2), keepdim=True).sqrt()).flatten()
        window = window.repeat(self.colours)
        # With the window first in the basis, every other filter is blind to a constant.
        basis, triangle = torch.linalg.qr(torch.cat([window[None], self.filters.double()]).T)
        frame = (basis * triangle.diagonal().sign()).T * window
        members = functional.pad(torch.softmax(4 * self.members, 0), (1, 0))
        noise_energy = members.sum(1) * (self.sigma * _STRIDE / _SIDE) ** 2
        slope = 1.5 * (2 * self.slope).exp() / noise_energy
        return _Weights(
            frame.float().view(-1, self.colours, _SIDE, _SIDE), members, slope, 4 * self.bias - 3
        )

    def forward(self, x: Tensor) -> Tensor:
        w = self.weights()
        z = functional.conv2d(x, w.frame, stride=_STRIDE, padding=_PAD).permute(0, 2, 3, 1)
        quiet = torch.sigmoid(-functional.linear(z * z, w.slope[:, None] * w.members, w.bias))
        removed = (z * (quiet @ w.members)).permute(0, 3, 1, 2)
        noise = functional.conv_transpose2d(removed, w.frame, stride=_STRIDE, padding=_PAD)
        return _C * x - _KAPPA * noise

    @torch.no_grad()
    def frozen(self) -> "FrozenLPN":
        return FrozenLPN(self.weights())


def _synthesis(frame: Tensor) -> Tensor:
    """Wᵀ as a plain 5×5 convolution at stride 2 onto the 16 pixels of each 4×4 block.

    Sixteen outputs fill a vector register, where a transposed convolution has only one.
    """
    taps = torch.arange(4)[:, None] + _PAD - _STRIDE * torch.arange(5) + 2
    padded = functional.pad(frame, (2, 2, 2, 2))
    blocks = padded[:, :, taps[:, None, :, None], taps[None, :, None, :]]
    return blocks.flatten(1, 3).transpose(0, 1).contiguous()


class FrozenLPN(nn.Module):
    """The form that is exported, x ↦ (f, ψ): four convolutions, with every constant folded in."""

    multiple = 4

    def __init__(self, weights: _Weights) -> None:
        super().__init__()
        self._weights = weights
        constants = {
            "frame": weights.frame,
            "pool": -(weights.slope[:, None] * weights.members)[..., None, None],
            "offset": -weights.bias,
            "spread": weights.members.T[..., None, None],
            "synthesis": _KAPPA * _synthesis(weights.frame),
            "share": (_KAPPA / (2 * weights.slope))[:, None, None],
            "at_rest": functional.softplus(-weights.bias)[:, None, None],
        }
        self.fixed = nn.ParameterDict(
            {name: nn.Parameter(x.contiguous(), False) for name, x in constants.items()}
        )

    def _removed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """κ∇m(x), and −u."""
        fixed = self.fixed
        z = functional.conv2d(x, fixed["frame"], stride=_STRIDE, padding=_PAD)
        calm = functional.conv2d(z * z, fixed["pool"], fixed["offset"])
        removed = z * functional.conv2d(calm.sigmoid(), fixed["spread"])
        blocks = functional.conv2d(removed, fixed["synthesis"], stride=2)
        return functional.pixel_shuffle(blocks, 4), calm

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        noise, calm = self._removed(x)
        m = (self.fixed["at_rest"] - functional.softplus(calm)) * self.fixed["share"]
        # Axis by axis, since one long float32 sum loses digits.
        energy = (x * x).sum(3).sum(2).sum(1)
        return _C * x - noise, _C / 2 * energy - m.sum(3).sum(2).sum(1)

    def proofs(self) -> dict[str, Check]:
        """The theorem's conditions, with their premises checked on the weights as rounded."""
        w = self._weights
        # ‖WᵀW − I‖ is at most the largest absolute sum of a row, and a row is an impulse response.
        colours = w.frame.shape[1]
        impulses = functional.pad(
            torch.eye(4 * colours).view(-1, colours, 2, 2), (_SIDE,) * 4
        ).double()
        frame = w.frame.double(), None, _STRIDE, _PAD  # no bias
        echo = functional.conv_transpose2d(functional.conv2d(impulses, *frame), *frame)
        frame_norm = 1 + float((echo - impulses).abs().sum((1, 2, 3)).max())
        signs = bool((w.members >= 0).all() and (w.slope > 0).all())
        alpha = (_C - _KAPPA * frame_norm * float(w.members.sum(0).max())) / 2
        facts = {
            "gradient": (True, "f is ∇ψ written out"),
            "convex": (signs and alpha >= 0, "softplus of non-negative sums of squares"),
            "smooth": (True, "ψ is analytic"),
            "strongly_convex": (signs and alpha > 0, f"α = {alpha:.1e}"),
            "slow_growth": (signs, f"ψ(x) ≤ {_C}·½‖x‖²"),
        }
        return {
            name: Check(holds=holds, by="proof", detail=why) for name, (holds, why) in facts.items()
        }
