import json

import numpy as np
import pytest
import torch

import proxedge
from examples.lpn_128 import save_checkpoint
from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.runtime.models.network import Network
from proxedge.workflows.commands.inspect import describe_file
from tests.toys import HOST, small_protocol

pytestmark = pytest.mark.filterwarnings("ignore:The authors' files state no noise level")
MNIST = {"in_dim": 1, "hidden": 16, "beta": 10, "alpha": 0.01}


@pytest.mark.parametrize(
    ("name", "params", "source"),
    [
        ("lpn_128", {"in_dim": 3, "hidden": 16, "beta": 100, "alpha": 1e-6}, "."),
        ("lpn_mnist", MNIST, "model.pt"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_checkpoint_exports_as_the_described_network(tmp_path, name, params, source):
    eager = save_checkpoint(tmp_path, name, **params)
    model = to_model(tmp_path / source)
    network, x = Network(model, HOST), torch.rand(2, params["in_dim"], *model.manifest.tile)
    expected = eager(x).numpy()
    np.testing.assert_allclose(network(x.numpy()), expected, atol=2e-5 * np.abs(expected).max())
    np.testing.assert_allclose(network(x.numpy(), output=1), eager.potential(x), rtol=1e-5)
    assert model.manifest.unproven() == []
    assert len(model.to_bytes()) < 1.25 * (tmp_path / "model.pt").stat().st_size, "weights twice"


@pytest.mark.parametrize(("alpha", "gap"), [(0.01, None), (0, "α > 0"), (0.5, "more slowly")])
@pytest.mark.filterwarnings("ignore:.*does not denoise")
@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_the_theorem_covers_only_an_alpha_between_0_and_a_half(tmp_path, alpha, gap):
    save_checkpoint(tmp_path, "lpn_mnist", **MNIST | {"alpha": alpha})
    report = proxedge.export_model(tmp_path, out=tmp_path / "m.onnx")
    assert ("Every condition is proved" in describe_file(report)) == (gap is None)
    protocol = small_protocol("admm", model=str(tmp_path / "m.onnx"), steps=2)
    theorem = proxedge.reconstruct_array(np.ones((12, 48)), protocol=protocol).record["theorem"]
    assert theorem["covered"] == (gap is None)
    assert (gap or "by construction") in theorem["reason"]


@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_one_negative_weight_is_never_labelled_a_prox(tmp_path):
    eager = save_checkpoint(tmp_path, "lpn_mnist", **MNIST)
    eager.lin[2].weight[0, 0, 0, 0] = -1e-9
    torch.save({"model_state_dict": eager.state_dict()}, tmp_path / "model.pt")
    with pytest.raises(ProxedgeError, match=r"lin\.2 has negative weights.*--kind denoiser"):
        to_model(tmp_path)
    manifest = to_model(tmp_path, kind="denoiser").manifest
    assert (manifest.kind, list(manifest.checks)) == ("denoiser", ["parity"])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model": "lpn_256", "params": MNIST}, "lpn_128"),
        ({"model": "lpn_mnist", "params": MNIST | {"hidden": 8}}, r"lin\.0\.weight has shape"),
        ({"model": "lpn_mnist"}, "params"),
    ],
)
def test_a_configuration_that_does_not_fit_is_named(tmp_path, config, message):
    save_checkpoint(tmp_path, "lpn_mnist", **MNIST)
    (tmp_path / "model_config.json").write_text(json.dumps(config), "utf-8-sig")
    with pytest.raises(ProxedgeError, match=message):
        to_model(tmp_path)


@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_an_assumed_sigma_is_said(tmp_path):
    save_checkpoint(tmp_path, "lpn_mnist", **MNIST)
    with pytest.warns(UserWarning, match="σ = 0.1 is assumed"):
        assert to_model(tmp_path).manifest.provenance["sigma"] == "assumed"
    assert "sigma" not in to_model(tmp_path, sigma=0.05).manifest.provenance
