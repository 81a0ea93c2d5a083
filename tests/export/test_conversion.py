import numpy as np
import pytest
import torch

from proxedge import ProxedgeError
from proxedge.export.conversion import convert
from proxedge.export.parity import check_parity
from proxedge.export.training.checkpoints import read_checkpoint
from proxedge.export.training.trained import adapted, trained_network
from proxedge.files.native.models import BUNDLED, bundled_names, model_path, read_model
from proxedge.runtime.models.manifest import Manifest


class Drifting(torch.nn.Module):
    """Its trace is right only for the call that was traced."""

    gain = 1.0

    def forward(self, x):
        if not torch.compiler.is_exporting():
            return x * 1.001
        return x * self.gain


def test_a_graph_that_differs_from_pytorch_is_refused():
    ranges = {"value_range": (0, 1), "network_range": (0, 1)}
    manifest = Manifest(name="x", kind="denoiser", units="image", sigma=0.1, **ranges)
    with pytest.raises(ProxedgeError, match=r"differs from PyTorch by 1\.0e-03"):
        convert(adapted(Drifting(), manifest), manifest)


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_is_its_checkpoint(name):
    checkpoint = read_checkpoint(BUNDLED.parents[1] / "training" / f"{name}.pt")
    model = read_model(model_path(name))
    assert check_parity(
        adapted(trained_network(checkpoint), model.manifest),
        model,
        1 if model.manifest.vjp else None,
    ).holds
    assert np.isclose(checkpoint["validation_psnr"], model.manifest.provenance["validation_psnr"])
