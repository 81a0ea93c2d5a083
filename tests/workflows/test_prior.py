from dataclasses import replace

import numpy as np
import pytest

import proxedge
from proxedge.files.native.models import model_path, read_model, write_model
from proxedge.runtime.models.regulariser import invert, regulariser
from tests.toys import phantoms


def test_a_known_regulariser_is_recovered():
    """u ↦ u/(1 + w) is the prox of ½Σw·x², with curvatures that span three decades."""
    weights = np.geomspace(0.1, 1000, 64, dtype=np.float32).reshape(1, 8, 8)
    x = np.random.default_rng(0).standard_normal(weights.shape, np.float32)
    u, residual, _ = invert(lambda u: u / (1 + weights), x, 1e-5, 1000)
    assert residual <= 1e-5
    value = regulariser(x, u, np.sum(u.astype(float) ** 2 / (1 + weights)) / 2)
    assert value == pytest.approx(np.sum(weights * x**2) / 2, rel=1e-5)


def test_noise_raises_the_bundled_regulariser(tmp_path):
    noise = np.random.default_rng(0).standard_normal((30, 30))
    images = phantoms(1, 30) + np.array([0, 20, 40, 80])[:, None, None] * noise
    np.savez(tmp_path / "noisy.npz", hu=images)
    entries = proxedge.prior(tmp_path / "noisy.npz", model="ct-lpn")
    assert all(entry["converged"] for entry in entries)
    values = [entry["value"] for entry in entries]
    assert (np.diff(values) > 0).all()
    assert proxedge.prior(images[1], model="ct-lpn")[0]["value"] == pytest.approx(values[1])


def test_an_unfinished_inversion_is_reported_and_too_low():
    image = phantoms(1, 32)
    with pytest.warns(UserWarning, match="did not converge"):
        (early,) = proxedge.prior(image, model="ct-lpn", steps=1)
    assert not early["converged"]
    assert early["value"] < proxedge.prior(image, model="ct-lpn")[0]["value"]


def test_what_has_no_regulariser_is_refused(tmp_path):
    with pytest.raises(proxedge.ProxedgeError, match="no regulariser"):
        proxedge.prior(phantoms(1), model="ct-diffusion")
    np.savez(tmp_path / "mr.npz", magnitude=np.ones((16, 16)))
    with pytest.raises(proxedge.ProxedgeError, match="'HU', and these are in 'magnitude'"):
        proxedge.prior(tmp_path / "mr.npz", model="ct-lpn")


@pytest.mark.filterwarnings("error")
def test_an_image_that_f_never_returns_ends_the_inversion():
    u, residual, calls = invert(np.tanh, np.full((1, 4, 4), 2, np.float32), 1e-4, 500)
    assert np.isfinite(u).all()
    assert residual >= 0.5
    assert calls < 50


def test_a_model_with_no_units_sees_images_as_reconstruct_shows_them(tmp_path):
    bundled, plain = read_model(model_path("ct-lpn")), tmp_path / "plain.onnx"
    manifest = bundled.manifest.model_copy(update={"units": "image", "value_range": (0, 1)})
    write_model(plain, replace(bundled, manifest=manifest))

    def value(**arrays):
        np.savez(tmp_path / "x.npz", **arrays)
        return proxedge.prior(tmp_path / "x.npz", model=plain)[0]["value"]

    hu = phantoms(1, 24)
    unit = (hu + 1000) / 2000
    with pytest.warns(UserWarning, match="-1000 to 1000 HU"):
        assert value(hu=hu) == pytest.approx(value(image=unit), rel=1e-3)
    assert value(magnitude=3000 * unit) == pytest.approx(value(magnitude=unit / 1e5), rel=1e-3)
    with pytest.warns(UserWarning, match="knows 0 to 1"):
        value(image=255 * unit)
    with pytest.warns(UserWarning, match="knows"), pytest.raises(proxedge.ProxedgeError):
        value(image=1e25 * unit)
