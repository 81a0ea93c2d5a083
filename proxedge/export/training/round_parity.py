"""Checking an exported refiner over the whole of its rounds, where small differences could grow."""

import numpy as np
import torch
from torch import nn

from proxedge.errors import ProxedgeError
from proxedge.export.parity import LIMIT
from proxedge.export.training.rounds import through_rounds
from proxedge.runtime.ct.projectors.parallel import ParallelBeam
from proxedge.runtime.engine.devices import Engine, relative_error
from proxedge.runtime.methods.data_term import DataTerm
from proxedge.runtime.models.manifest import Check
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network
from proxedge.runtime.rounds import Example, Rounds

_SHAPE, _VIEWS, _DETECTORS, _NOISE = (40, 48), 16, 64, 0.1


def check_rounds(network: nn.Module, model: Model) -> Check:
    """The rounds as they were trained, against one traced graph, on a small sparse CT scan."""
    manifest = model.manifest
    assert manifest.rounds
    angles = np.linspace(0, 180, _VIEWS, endpoint=False)
    operator = ParallelBeam(_SHAPE, angles_deg=angles, detectors=_DETECTORS)
    (truth,) = manifest.probe_inputs(_SHAPE)
    term = DataTerm.of(lambda: operator, operator.forward(truth[None]), _NOISE)
    direct, sampling = term.start[0], _VIEWS / (np.pi / 2 * max(_SHAPE))
    weight = np.ones_like(truth)
    example = Example(
        operator, direct, direct, term.target[0], term.level[0], sampling, truth, weight
    )
    with torch.no_grad():
        images, sides = through_rounds(network, [example], manifest.rounds, torch.device("cpu"))
    expected = np.concatenate([images[-1].numpy(), sides[0].numpy()])
    rounds = Rounds(Network(model, Engine(traced=True)))
    (found,) = rounds(term, term.start, term.start, sampling, done=lambda: None)
    found[0] += direct
    if (error := relative_error(found, expected)) > LIMIT:
        raise ProxedgeError(
            f"After {len(images)} rounds the ONNX graph differs from PyTorch by {error:.1e} "
            f"relative, and the limit is {LIMIT:.0e}. Train for longer, or with fewer rounds."
        )
    detail = f"within {error:.1e} of PyTorch after {len(images)} rounds"
    return Check(holds=True, by="probe", detail=detail)
