"""Whole volumes: a prior across slices, resuming, and the way to a certified series."""

import numpy as np
import pydicom
import pytest

import proxedge
from proxedge.files.native.models import model_path, read_model
from proxedge.runtime import resuming, slabs
from proxedge.runtime.models.triplanar import Triplanar
from tests.test_cli import succeeds
from tests.toys import HOST, SMALL_CT, phantoms, toml_text

LPN = {"name": "pgd", "model": "ct-lpn", "steps": 8}
CONE = {
    "scanner": {"kind": "ct-cone", "views": 12, "photons": 1e5}
    | {"source_to_axis_mm": 600, "source_to_detector_mm": 900},
    "image": {"size": 16, "pixel_mm": 16.0, "slices": 4, "slice_mm": 16.0},
    "method": LPN,
}


def body(seed, slices=4, side=32):
    """One phantom turns into another along the stack."""
    first, last = phantoms(2, side, seed)
    return first + np.linspace(0, 1, slices, dtype=np.float32)[:, None, None] * (last - first)


def scan_of(folder, tables, hu):
    np.savez(folder / "body.npz", hu=hu)
    return proxedge.simulate(folder / "body.npz", protocol=tables, out=folder / "scan.npz")[0]


def test_three_planes_are_the_gradient_of_their_potential():
    prior = Triplanar(read_model(model_path("ct-lpn")), (6, 9, 8), HOST)
    x, step = np.random.default_rng(0).normal(0.3, 0.1, (2, 1, 6, 9, 8)).astype(np.float32)
    sigma, step = np.full((1, 1, 1, 1), 0.05, np.float32), 0.02 * step
    rise = prior.potential(x + step, sigma) - prior.potential(x - step, sigma)
    assert rise.item() == pytest.approx(2 * np.vdot(prior(x, sigma), step), rel=2e-3)


def test_slabs_meet_with_no_seam(tmp_path, monkeypatch):
    tables = SMALL_CT | {"method": LPN | {"planes": 3, "steps": 20}}
    scan = scan_of(tmp_path, tables, body(0, 24))
    whole = proxedge.Pipeline(tables).run(scan)
    monkeypatch.setattr(slabs, "KEPT", 8)
    joined = proxedge.Pipeline(tables).run(scan).image
    assert whole.record["theorem"]["covered"]
    assert 0 < np.std(joined - whole.image, (1, 2)).max() < 0.05 * np.std(whole.image - whole.truth)


def test_three_planes_help_mri(tmp_path):
    scanner = {"kind": "mri-cartesian", "noise_std": 0.1}
    np.savez(tmp_path / "body.npz", magnitude=np.maximum(body(0, 8) / 1000 + 1, 0))
    tables = {"scanner": scanner}
    (scan,) = proxedge.simulate(tmp_path / "body.npz", protocol=tables, out=tmp_path / "scan.npz")

    def error(planes):
        method = {"name": "pgd", "model": "mr-lpn", "planes": planes}
        result = proxedge.Pipeline(tables | {"method": method}).run(scan)
        return np.linalg.norm(result.image - result.truth)

    assert error(3) < 0.9 * error(1)


@pytest.mark.parametrize(
    "method",
    [
        LPN,
        LPN | {"name": "admm"},
        {"name": "tv", "steps": 8},
        {"name": "diffusion", "model": "ct-diffusion", "steps": 8, "samples": 3, "alpha": 0.5},
    ],
    ids=lambda method: method["name"],
)
@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_a_killed_volume_goes_on_from_its_last_saved_step(tmp_path, monkeypatch, method):
    tables = CONE | {"method": method}
    scan = scan_of(tmp_path, tables, body(0))
    advance, worked = resuming.SavedLoop.advance, []

    def counted(loop, **inputs):
        worked.append(loop._taken >= loop._saved)
        if len(worked) == fatal:
            raise KeyboardInterrupt
        advance(loop, **inputs)

    def image(name):
        worked.clear()
        (path,) = proxedge.reconstruct(scan, protocol=tables, out=tmp_path / name)
        return np.load(path)["image"]

    monkeypatch.setattr(resuming, "_LEAST_WAIT_S", 0)
    monkeypatch.setattr(resuming, "_WORK_PER_SAVE", 0)
    monkeypatch.setattr(resuming.SavedLoop, "advance", counted)
    fatal = None
    unbroken, steps = image("unbroken.npz"), sum(worked)
    fatal = steps - 2
    with pytest.raises(KeyboardInterrupt):
        image("killed.npz")
    fatal = None
    np.testing.assert_array_equal(image("killed.npz"), unbroken)
    assert sum(worked) == 3


def test_from_volumes_to_a_certified_cone_beam_series(tmp_path):
    (tmp_path / "site").mkdir()
    for seed in range(12):
        np.savez(tmp_path / "site" / f"{seed}.npz", hu=body(seed))
    np.savez(tmp_path / "new.npz", hu=body(99))
    (tmp_path / "p.toml").write_text(toml_text(CONE))
    for line in (
        "calibrate site --protocol p.toml --epsilon 0.4 --delta 0.3 --out c.npz",
        "simulate new.npz --protocol p.toml --out scan.npz",
        "reconstruct scan.npz --protocol p.toml --calibration c.npz --out result.npz",
        "apply result.npz --calibration c.npz --format dicom --out series",
    ):
        succeeds(line, tmp_path)
    result = proxedge.load_result(tmp_path / "result.npz")
    assert result.record["calibration"]["covered"]
    assert np.mean((result.lower <= result.truth) & (result.truth <= result.upper)) > 0.6
    files = [pydicom.dcmread(path) for path in (tmp_path / "series").rglob("*.dcm")]
    first = sorted(
        (x for x in files if x.SeriesNumber == min(y.SeriesNumber for y in files)),
        key=lambda x: x.ImagePositionPatient[2],
    )
    assert np.diff([float(x.ImagePositionPatient[2]) for x in first]).tolist() == [16] * 3
    values = [x.pixel_array * float(x.RescaleSlope) + float(x.RescaleIntercept) for x in first]
    np.testing.assert_allclose(values, result.image, atol=1)
