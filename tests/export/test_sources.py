import numpy as np
import pytest
import torch
from torch import nn

import proxedge
from proxedge import ProxedgeError
from proxedge.export import to_model
from proxedge.files.native.models import read_model
from proxedge.runtime.models.network import Network
from proxedge.runtime.models.prior import Prior
from tests.export.networks import Formula, denoiser
from tests.toys import HOST, small_protocol

UNIT = {"network_range": (0, 1), "sigma": 0.1}


@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_dncnn_denoises_and_runs_with_no_theorem(shared_data, tmp_path, pytestconfig):
    out, factory = tmp_path / "dncnn.onnx", f"{pytestconfig.rootpath}/examples/dncnn.py:dncnn"
    weights = shared_data / "weights" / "dncnn_25.npz"
    proxedge.export_model(factory, weights=weights, out=out, network_range=(0, 1), sigma=25 / 255)
    clean = np.full((1, 45, 45), 0.3, np.float32)
    clean[:, 10:30, 20:] = 0.7
    noisy = clean + 0.1 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    answer = Prior(read_model(out), (45, 45), HOST)(noisy, np.full((1, 1, 1), 0.1, np.float32))
    assert np.std(answer - clean) < 0.02
    for method in ("pgd", "admm"):
        protocol = small_protocol(method, model=str(out), steps=2)
        theorem = proxedge.reconstruct_array(np.ones((12, 48)), protocol=protocol).record["theorem"]
        assert not theorem["covered"]
        assert "plain denoiser" in theorem["reason"]


@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_factory_in_the_current_folder_gets_its_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_networks.py").write_text("from tests.export.networks import denoiser\n")
    torch.save({"ema": denoiser(1).state_dict()}, "w.pt")
    window = {"units": "HU", "value_range": (-160, 240)}
    model = to_model("my_networks:denoiser", weights="w.pt", **window, **UNIT)
    assert model.digest() == to_model(denoiser(1), **window, **UNIT).digest()
    assert model.digest() != to_model(denoiser(0), **window, **UNIT).digest()
    assert model.manifest.provenance["weights_key"] == "ema"


def test_the_multiple_that_sides_need_is_found():
    down_and_up = nn.Sequential(nn.AvgPool2d(8), nn.Upsample(scale_factor=8))
    assert to_model(down_and_up, **UNIT).manifest.multiple == 8


@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_network_may_write_to_its_input():
    model = to_model(Formula(lambda x: x.mul_(0.5).add_(1)), **UNIT)
    np.testing.assert_allclose(Network(model, HOST)(np.ones((1, 1, 4, 4), np.float32)), 1.5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: x if x.max() < 100 else x / 2,
            r"Python value \(bool\) in <lambda> \(test_sources.py:\d+\)",
        ),
        (lambda x: x + 1e-9 * torch.randn_like(x), "RandomNormal"),
        (lambda x: x.log(), "not finite"),
        (lambda x: x[..., 1:], r"returns \(2, 1, 33, 40\)"),
        (lambda x: torch.special.zeta(x + 2, 2), "no equivalent of .*zeta.*networks.py"),
    ],
)
def test_a_network_that_no_graph_can_follow_is_refused(function, message):
    with pytest.raises(ProxedgeError, match=message):
        to_model(Formula(function), **UNIT)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("runs/best.pt", {}, "does not exist"),
        ("here/best", {}, "does not exist"),
        ("here", {}, "neither"),
        ("w.pt", {}, "does not say of what network"),
        ("no_such_module:build", {}, "cannot be imported.*No module named"),
        ("no_such_file.py:build", {}, "cannot be imported"),
        ("tests.export.networks:build", {}, "defines no 'build'"),
        ("tests.export.networks:Formula", {}, "needs no arguments"),
        ("builtins:dict", {}, "returned a dict"),
        (denoiser(), {"sigma": 0.1}, "Give --network-range"),
        (denoiser(), {"network_range": (0, 1)}, "Give --sigma"),
        (
            denoiser(),
            UNIT | {"network_range": (1, 0)},
            "--network-range cannot be.*lower end first",
        ),
        (denoiser(), UNIT | {"units": "HU"}, "needs --value-range"),
        (denoiser(), UNIT | {"units": "magnitude", "value_range": (0, 7)}, "no fixed scale"),
        (denoiser(), UNIT | {"vjp": True}, "--vjp does not apply"),
        (denoiser(), UNIT | {"kind": "lpn"}, "returns an image"),
        (denoiser(), UNIT | {"weights": "lost.pt"}, "lost.pt is not a file"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(tmp_path, monkeypatch, source, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    torch.save(denoiser().state_dict(), "w.pt")
    with pytest.raises(ProxedgeError, match=message):
        proxedge.export_model(source, out="x.onnx", **options)
    assert not (tmp_path / "x.onnx").exists()


def test_a_script_that_exits_on_import_gets_a_remedy(tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    with pytest.raises(ProxedgeError, match="__main__"):
        proxedge.export_model(f"{tmp_path / 'script.py'}:network", out=tmp_path / "x.onnx")
