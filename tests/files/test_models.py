import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.subjects import more_subjects, subjects
from proxedge import ProxedgeError
from proxedge.files.native.models import bundled_names, model_path, read_model
from proxedge.files.subjects import is_pseudonym
from proxedge.runtime.models.network import Network
from tests.toys import HOST


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_is_small_valid_and_credited(name):
    model = read_model(model_path(name))
    onnx.checker.check_model(model.proto, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.proto.opset_import] == [("", 18)]
    assert model_path(name).stat().st_size <= 3e6
    assert "Cancer Imaging Archive" in model.manifest.provenance["credit"]
    assert Network(model, HOST).check_probe() < 1e-5


@pytest.mark.parametrize("name", bundled_names())
def test_no_bundled_model_has_seen_a_test_subject(shared_data, name):
    data = read_model(model_path(name)).manifest.provenance["data"]
    test, development = ({path.stem for path in subjects(role)} for role in ("test", "development"))
    test |= {path.stem for path in more_subjects("test")}
    assert len(test) == 154
    assert not any(map(is_pseudonym, data["training_subjects"]))
    assert not set(data["training_subjects"]) & (test | development)
    assert not set(data["validation_subjects"]) & test


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.pop("value_range"), "value_range"),
        (lambda manifest: manifest.update(format=99), "later release"),
        (lambda manifest: manifest.pop("network_range"), "network_range"),
        (lambda manifest: manifest["checks"]["convex"].update(holds=False), "called an LPN"),
        (lambda manifest: manifest.clear(), "no manifest"),
        (lambda manifest: manifest["probe"]["values"].reverse(), "misses its known answer"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, edit, message):
    proto = onnx.load(model_path("ct-lpn"))
    manifest = json.loads(proto.metadata_props[0].value)
    edit(manifest)
    proto.metadata_props[0].value = json.dumps(manifest)
    onnx.save(proto, tmp_path / "x.onnx")
    with pytest.raises(ProxedgeError, match=message):
        Network(read_model(tmp_path / "x.onnx"), HOST).check_probe()


def test_a_model_of_format_1_still_gives_its_answers():
    """Its ψ is Σ softplus(x)/2 + ‖x‖²/8."""
    model = read_model(Path(__file__).parents[1] / "formats" / "model-1.onnx")
    network, x = Network(model, HOST), np.linspace(-3, 3, 12, dtype=np.float32).reshape(1, 1, 3, 4)
    assert (model.manifest.kind, model.manifest.network_range) == ("lpn", (-1, 1))
    assert network.check_probe() < 1e-5
    np.testing.assert_allclose(network(x), 0.5 / (1 + np.exp(-x)) + x / 4, atol=1e-6)
    np.testing.assert_allclose(
        network(x, output=1), (np.logaddexp(0, x) / 2 + x**2 / 8).sum(), 1e-6
    )


def test_weights_outside_the_file_are_never_read(tmp_path):
    onnx.save(onnx.load(model_path("ct-lpn")), tmp_path / "x.onnx", save_as_external_data=True)
    with pytest.raises(ProxedgeError, match="in other files"):
        read_model(tmp_path / "x.onnx")


def test_a_cut_file_and_a_misspelt_name_are_named(tmp_path):
    (tmp_path / "x.onnx").write_bytes(model_path("ct-lpn").read_bytes()[:9000])
    with pytest.raises(ProxedgeError, match="cut short"):
        read_model(tmp_path / "x.onnx")
    with pytest.raises(ProxedgeError, match="Did you mean 'ct-lpn'"):
        model_path("ct_lpn")
