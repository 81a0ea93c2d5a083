"""SOAP (Vyas et al., 2024): Adam in the eigenbases of the gradients' covariances.

A convolution has one basis for its outputs, one for its inputs and one for its taps. They are small
beside the cost of a refiner's rounds, and they undo the poor conditioning of a network that has no
normalisation layer.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.93, 0.99
_NEW_BASES_EVERY = 10


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            gradient = weight.grad.flatten(2) if weight.ndim == 4 else weight.grad
            if not (state := self.state[weight]):
                state.update(_first_state(gradient))
            count = state["count"] = state["count"] + 1
            _follow_covariances(state, gradient)
            bases = state["bases"]
            mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM) / (1 - _MOMENTUM**count)
            square = state["square"].lerp_(_rotated(gradient, bases).square(), 1 - _MEMORY)
            step = _rotated(mean, bases) / ((square / (1 - _MEMORY**count)).sqrt() + 1e-10)
            step = _rotated(step, [basis.T for basis in bases])
            weight.sub_(step.reshape(weight.shape), alpha=group["lr"])


def _first_state(gradient: Tensor) -> dict[str, Any]:
    """A bias has no bases, and so takes Adam's steps."""
    sides = gradient.shape if gradient.ndim > 1 else ()
    return {
        "count": 0,
        "mean": gradient.new_zeros(gradient.shape),
        "square": gradient.new_zeros(gradient.shape),
        "covariances": [gradient.new_zeros(side, side) for side in sides],
        "bases": [torch.eye(side, device=gradient.device) for side in sides],
    }


def _follow_covariances(state: dict[str, Any], gradient: Tensor) -> None:
    """When a basis changes, the mean squares are carried over into the new one."""
    for axis, covariance in enumerate(state["covariances"]):
        rows = gradient.movedim(axis, 0).flatten(1)
        covariance.addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if state["count"] < _NEW_BASES_EVERY or state["count"] % _NEW_BASES_EVERY == 0:
            basis = torch.linalg.eigh(covariance.double()).eigenvectors.float()
            overlap = (state["bases"][axis].T @ basis).square()
            carried = state["square"].movedim(axis, -1) @ overlap
            state["square"], state["bases"][axis] = carried.movedim(-1, axis).contiguous(), basis


def _rotated(x: Tensor, bases: Sequence[Tensor]) -> Tensor:
    """Each product moves the first axis to the end, so all come back to their places."""
    for basis in bases:
        x = torch.tensordot(x, basis, ([0], [0]))
    return x
