import numpy as np
import pytest
import torch
from torch import nn

import proxedge
from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.files.native.models import read_model
from proxedge.runtime.models.network import Network
from proxedge.workflows.commands.inspect import describe_file
from tests.export.networks import Convex, Formula
from tests.toys import HOST, small_protocol

UNIT = {"network_range": (0, 1), "sigma": 0.1}

pytestmark = pytest.mark.filterwarnings("ignore:.*does not denoise")


@pytest.mark.parametrize("channels", [1, 3])
def test_a_gradient_is_not_frozen_or_lost_in_export(channels):
    module = Convex(channels)
    model = to_model(module, **UNIT)
    assert (model.manifest.kind, model.manifest.channels) == ("lpn", channels)
    network, answers = Network(model, HOST), []
    for x in torch.rand(2, 1, channels, 13, 18, requires_grad=True):
        potential = module(x)
        answers.append(network(x.detach().numpy()))
        np.testing.assert_allclose(answers[-1], torch.autograd.grad(potential, x)[0], atol=1e-6)
        np.testing.assert_allclose(network(x.detach().numpy(), output=1), potential.item(), 1e-5)
    assert np.abs(answers[0] - answers[1]).max() > 0.01


def test_probes_alone_never_make_a_run_covered(tmp_path):
    out = tmp_path / "convex.onnx"
    with pytest.warns(UserWarning, match="No --weights"):
        report = proxedge.export_model("tests.export.networks:Convex", out=out, **UNIT)
    assert all(check["holds"] and check["by"] == "probe" for check in report["checks"].values())
    assert "theorem covers no run" in describe_file(report)
    assert Network(read_model(out), HOST).check_probe() < 1e-5
    protocol = small_protocol("pgd", model=str(out), steps=2)
    theorem = proxedge.reconstruct_array(np.ones((12, 48)), protocol=protocol).record["theorem"]
    assert not theorem["covered"]
    assert "not proved that" in theorem["reason"]


def total(x):
    return x.sum((1, 2, 3))


def concave_where_flat(x):
    energy = nn.functional.avg_pool2d((x[..., 1:] - x[..., :-1]) ** 2, 7, 1)
    return total(x**2) / 4 + 5e-4 * total((-energy / 1e-3).exp())


@pytest.mark.parametrize(
    ("module", "fault"),
    [
        (Convex(sign=-1), "positive semi-definite"),
        # One concave direction among 1280, which random directions would never show.
        (Formula(lambda x: total(x**2) / 4 - 0.3 * x[:, 0, 5, 5] ** 2), "positive semi-definite"),
        # Concave only at its kinks, where no Jacobian shows it.
        (Formula(lambda x: total(x**2 / 100 - (x - 0.5).abs())), "semi-definite"),
        # Concave only far outside the range.
        (Formula(lambda x: total(x**2 / 4 - 40 * torch.relu(x.abs() - 2.2) ** 3)), "semi-definite"),
        (Formula(concave_where_flat), "semi-definite.*near a (dark|flat|smooth) image"),
        # Concave only in a narrow band of grey values.
        (Formula(lambda x: total(x**2 / 4 + 1e-4 * (-((x - 0.61) ** 2) / 1e-4).exp())), "semi-def"),
        (Formula(lambda x: (0.51 * x, total(x**2) / 4)), "f is the gradient of ψ"),
    ],
)
def test_one_that_fails_a_probe_is_never_labelled_a_prox(tmp_path, module, fault):
    with pytest.raises(ProxedgeError, match=f"not a proximal operator.*{fault}"):
        proxedge.export_model(module, out=tmp_path / "x.onnx", **UNIT)
    assert not list(tmp_path.iterdir())
    assert to_model(module, kind="denoiser", **UNIT).manifest.unproven()


def test_a_slight_rotation_shows_in_the_jacobian():
    """It is too small on these images for f to differ from ∇ψ, since it turns only a ripple."""

    def rotated(x):
        return x / 2 + 1e-5 * torch.sin(1000 * x.roll(1, 3)), total(x**2) / 4

    with pytest.raises(ProxedgeError, match="symmetric"):
        to_model(Formula(rotated), **UNIT)


@pytest.mark.parametrize(
    ("module", "failed"),
    [(Convex(activation=torch.relu), "smooth"), (Formula(lambda x: total(x**2)), "slow_growth")],
)
def test_a_prox_outside_the_theorem_says_so(module, failed):
    checks = to_model(module, **UNIT).manifest.checks
    assert [name for name, check in checks.items() if not check.holds] == [failed]


def test_a_fixed_size_needs_a_tile():
    module = nn.Sequential(nn.Flatten(), nn.Linear(60, 8), nn.Softplus(), nn.Linear(8, 1))
    module[3].weight.data.abs_()
    with pytest.raises(ProxedgeError, match="give --tile"):
        to_model(module, **UNIT)
    assert to_model(module, tile=(6, 10), **UNIT).manifest.tile == (6, 10)
    assert module.training, "the caller's module is left as it was"


def test_a_kink_counts_on_the_image_and_not_on_the_weights():
    class Rectified(nn.Conv2d):
        def forward(self, x):
            return total(nn.functional.softplus(self._conv_forward(x, self.weight.abs(), None)))

    assert to_model(Rectified(1, 2, 3), **UNIT).manifest.checks["smooth"].holds
    norm = Formula(lambda x: torch.linalg.vector_norm(x, dim=3).sum((1, 2)))
    assert not to_model(norm, **UNIT).manifest.checks["smooth"].holds
    signed = Formula(lambda x: total(x * x.sign()))
    assert not to_model(signed, **UNIT).manifest.checks["smooth"].holds
