"""`dose`, for measured raw CT."""

from functools import partial

import numpy as np
import pytest

import proxedge
from benchmarks import xcist_axial
from proxedge.files.native.results import read_result
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.ct.noise.low_dose import lowered
from proxedge.workflows.calibration.summary import describe_certificate
from proxedge.workflows.site.undersampling import helix_at_lower_dose
from tests import helices
from tests.runtime.ct.test_variance import ANGLES, TABLES, beam, ellipse, read

PROTOCOL = TABLES | {
    "scanner": {"kind": "ct-parallel", "detector_mm": 2.5, "dose": 0.25},
    "image": {"size": 32, "pixel_mm": 13.0},
    "method": {"name": "pgd", "model": "ct-lpn", "samples": 3, "alpha": 0.5, "steps": 2},
}


@pytest.mark.parametrize("electronic", [0, 10])
def test_a_lowered_scan_is_as_noisy_as_a_real_one(electronic):
    rays, sent = ellipse(), beam(4e5, 10, 3)
    ours = lowered(read(rays, sent, electronic), 0.25, seed=0) - rays
    real = read(rays, sent / 4, electronic, seed=1) - rays
    for low, high in [(0, 1), (1, 4), (4, 6), (6, 9)]:
        some = (low <= rays) & (rays < high)
        assert ours[some].std() == pytest.approx(real[some].std(), rel=0.12)


def test_it_is_like_another_simulator_s_quarter_dose(shared_data):
    for path in sorted((shared_data / "scanner").glob("axial_*.npz")):
        np.testing.assert_allclose(xcist_axial.lowered_over_real(path), 1, rtol=0.15)


def test_real_scans_of_that_dose_are_covered_and_no_others(tmp_path):
    def saved(folder, width, dose):
        (tmp_path / folder).mkdir(exist_ok=True)
        path = tmp_path / folder / f"{width}.npz"
        data = read(ellipse(width), beam(dose * 4e5, 10), 3, seed=width)
        np.savez(path, sinogram=data, angles_deg=ANGLES, subject=f"patient-{width}")
        return path

    site, out = [saved("site", width, 1) for width in range(130, 190, 10)], tmp_path / "c.npz"
    certificate = proxedge.calibrate(site, epsilon=0.5, delta=0.3, protocol=PROTOCOL, out=out)
    assert "with the dose lowered afterwards" in describe_certificate(certificate)
    assert any("noise was added" in each for each in certificate["assumptions"])
    for dose in (1, 0.25, 0.06):
        options = {"protocol": PROTOCOL, "calibration": out, "out": tmp_path / f"out-{dose}.npz"}
        scan = saved(f"new-{dose}", 163, dose)
        if dose == 0.25:
            (result,) = proxedge.reconstruct(scan, **options)
            assert read_result(result).record["calibration"]["covered"]
        else:
            with pytest.warns(UserWarning, match="measured noise"):
                proxedge.reconstruct(scan, **options)


def test_a_helix_is_lowered_before_it_is_rebinned(tmp_path):
    arrays, seeds = helices.arrays_of(phantom=helices.PHANTOM[:1], a_turn=240), iter(range(9))

    def measured(photons):
        data = read(arrays["sinogram"], photons, seed=next(seeds))
        np.savez(tmp_path / "helix.npz", **arrays | {"sinogram": data})
        return read_scan(tmp_path / "helix.npz")

    scanner = {"kind": "ct-helical", "dose": 0.25}
    protocol = proxedge.load_protocol({"scanner": scanner, "image": helices.IMAGE})
    sliced = partial(protocol.scanner.sliced, image=protocol.image)
    exact, real = (np.asarray(sliced(measured(photons)).data) for photons in (1e12, 1e4))
    ours = helix_at_lower_dose(measured(4e4), protocol, 0, sliced)
    assert (np.asarray(ours.data) - exact).std() == pytest.approx((real - exact).std(), rel=0.1)
    assert np.asarray(ours.truth).shape == protocol.open(ours).shape


def test_images_have_no_dose_to_lower(tmp_path):
    np.savez(tmp_path / "a.npz", hu=np.zeros((1, 32, 32)))
    protocol = PROTOCOL | {"scanner": PROTOCOL["scanner"] | {"views": 12}}
    with pytest.raises(proxedge.ProxedgeError, match="give photons"):
        proxedge.simulate(tmp_path / "a.npz", protocol=protocol, out=tmp_path / "scans")
