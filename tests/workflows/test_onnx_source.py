"""An ONNX file from elsewhere as the source of a model."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import scipy.special
from onnx import numpy_helper, parser

import proxedge
from proxedge import ProxedgeError
from proxedge.files.native.models import model_path, read_model
from proxedge.runtime.models.network import Network
from tests.toys import HOST

UNIT = {"network_range": (0, 1), "sigma": 0.1}
FREE = "float[N,1,H,W]"
pytestmark = pytest.mark.filterwarnings("ignore:The network takes only")


def saved(folder, graph, opset=18):
    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> net {graph}')
    proto.graph.initializer.append(numpy_helper.from_array(np.full((1, 1, 1, 1), 2, "f4"), "w"))
    onnx.save(proto, folder / "own.onnx", save_as_external_data=True, size_threshold=0)
    return folder / "own.onnx"


def exported(folder, graph, opset=18, **options):
    proxedge.export_model(saved(folder, graph, opset), out=folder / "out.onnx", **options)
    return read_model(folder / "out.onnx")


@pytest.mark.parametrize(
    ("port", "opset", "batch", "tile"),
    [
        (FREE, 11, None, None),
        (FREE, 22, None, None),
        ("float[1,1,12,20]", 13, 1, (12, 20)),
        ("float[2,1,H,W]", 18, 2, None),
        ("float[N,H,W,1]", 15, None, None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_any_layout_and_operator_set(tmp_path, port, opset, batch, tile):
    body = "{ h = Mul(x, w) y = Gelu(h) }" if opset > 19 else "{ h = Mul(x, w) y = Tanh(h) }"
    model = exported(tmp_path, f"({port} x) => ({port} y) {body}", opset, **UNIT)
    assert (model.manifest.batch, model.manifest.tile) == (batch, tile)
    x = np.random.default_rng(0).random((3, 1, 12, 20), np.float32)
    expected = 2 * x * scipy.special.ndtr(2 * x) if opset > 19 else np.tanh(2 * x)
    np.testing.assert_allclose(Network(model, HOST)(x), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*does not denoise")
def test_a_potential_gets_its_gradient(tmp_path):
    body = "{ h = Conv(x, w) s = Softplus(h) y = ReduceSum<axes=[1,2,3], keepdims=0>(s) }"
    model = exported(tmp_path, f"({FREE} x) => (float[N] y) {body}", 11, **UNIT)
    x = np.random.default_rng(0).random((2, 1, 5, 6), np.float32)
    assert model.manifest.kind == "lpn"
    np.testing.assert_allclose(Network(model, HOST)(x), 2 * scipy.special.expit(2 * x), 1e-5)


def test_a_diffusion_model_with_whole_steps_gets_its_jacobian(tmp_path):
    body = "{ f = Cast<to=1>(t) s = Unsqueeze<axes=[1,2,3]>(f) h = Add(s, w) y = Div(x, h) }"
    options = {"prediction": "noise", "schedule": "vp-linear", "network_range": (-1, 1)}
    graph = f"(int64[N] t, {FREE} x) => ({FREE} y) {body}"
    manifest = exported(tmp_path, graph, 11, vjp=True, **options).manifest
    assert (manifest.vjp, manifest.provenance["whole_steps"]) == (True, True)


def test_it_needs_no_torch(tmp_path):
    source = saved(tmp_path, f"({FREE} x) => ({FREE} y) {{ y = Conv(x, w) }}")
    script = "import sys; sys.modules['torch'] = None; from proxedge.cli import main; main()"
    options = ["--network-range", "0", "1", "--sigma", "0.1", "--out", tmp_path / "out.onnx"]
    subprocess.run([sys.executable, "-c", script, "export", source, *options], check=True)
    assert read_model(tmp_path / "out.onnx").manifest.kind == "denoiser"


def test_what_is_no_such_file_is_named(tmp_path):
    (tmp_path / "text.onnx").write_text("no graph")
    unknown = saved(tmp_path, f"({FREE} x) => ({FREE} y) {{ y = Invented(x) }}")
    for source, message in [
        (tmp_path / "text.onnx", "cannot be read as ONNX"),
        (tmp_path / "lost.onnx", "does not exist"),
        (model_path("ct-lpn"), "already a proxedge model"),
        (unknown, "cannot load.*Invented"),
    ]:
        with pytest.raises(ProxedgeError, match=message):
            proxedge.export_model(source, out=tmp_path / "out.onnx", **UNIT)
    assert not (tmp_path / "out.onnx").exists()
