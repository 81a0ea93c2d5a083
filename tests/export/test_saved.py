"""Networks that were saved whole, and Lightning's checkpoints."""

import io
import pickle
import sys
import types
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

from proxedge import ProxedgeError
from proxedge.export import to_model
from tests.export.networks import assert_same_answers, denoiser

UNIT = {"network_range": (0, 1), "sigma": 0.1}
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 4, 2, 1), nn.GroupNorm(2, 4), nn.GELU())
        self.tail = nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 1, 1))

    def forward(self, x, twice: bool = True):
        h = functional.interpolate(self.body(x), scale_factor=2.0)
        batch, channels, rows, columns = h.shape
        h = h.reshape(batch, channels, rows * columns).tanh().reshape(h.shape)
        for _ in range(2 if twice else 1):
            x = x - self.tail(h)
        return x


@pytest.mark.parametrize("how", ["script", "trace"])
@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_torchscript_keeps_its_size_free(tmp_path, how):
    module, example = Residual().eval(), [torch.rand(1, 1, 8, 8)] * (how == "trace")
    getattr(torch.jit, how)(module, *example).save(tmp_path / "net.pt")
    model = to_model(tmp_path / "net.pt", **UNIT)
    assert (model.manifest.multiple, model.manifest.tile, model.manifest.batch) == (2, None, None)
    assert_same_answers(model, module, (3, 1, 10, 14))


@pytest.mark.filterwarnings("ignore:The network takes only")
@pytest.mark.parametrize("is_free", [True, False])
@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_an_exported_program_keeps_the_sizes_that_it_was_saved_with(tmp_path, is_free):
    module = denoiser().eval()
    axes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)] if is_free else None
    program = torch.export.export(module, (torch.rand(2, 1, 20, 24),), dynamic_shapes=axes)
    torch.export.save(program, tmp_path / "net.pt2")
    model = to_model(tmp_path / "net.pt2", **UNIT)
    expected = (None, None) if is_free else (2, (20, 24))
    assert (model.manifest.batch, model.manifest.tile) == expected
    assert_same_answers(model, module, (3, 1, 20, 24))
    with pytest.raises(ProxedgeError, match="holds its own weights"):
        to_model(tmp_path / "net.pt2", weights="w.pt", **UNIT)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_inside_a_program_is_never_run(tmp_path):
    saved, payload = io.BytesIO(), io.BytesIO()
    torch.export.save(torch.export.export(denoiser().eval(), (torch.rand(2, 1, 8, 8),)), saved)
    torch.save(Touches(tmp_path / "ran"), payload, pickle_module=pickle)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "net.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, payload.getvalue() if "sample_inputs" in name else old.read(name))
    with pytest.raises(ProxedgeError, match="cannot be loaded"):
        to_model(tmp_path / "net.pt2", **UNIT)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_lightning_checkpoint_s_settings_are_passed_over(tmp_path, monkeypatch):
    omegaconf = pytest.importorskip("omegaconf")
    home = types.ModuleType("lightning_fabric.data")
    home.AttributeDict = type("AttributeDict", (dict,), {"__module__": home.__name__})
    for name in ("lightning_fabric", home.__name__):
        monkeypatch.setitem(sys.modules, name, home)
    config = omegaconf.OmegaConf.create({"lr": 1e-3, "widths": [1, 4], "net": {"name": "x"}})
    weights = {f"net.{name}": x for name, x in denoiser(1).state_dict().items()}
    settings = home.AttributeDict(config=config, folder=tmp_path)
    torch.save({"state_dict": weights, "hyper_parameters": settings}, tmp_path / "last.ckpt")
    model = to_model(denoiser(), weights=tmp_path / "last.ckpt", **UNIT)
    assert_same_answers(model, denoiser(1).eval(), (1, 1, 9, 9))
