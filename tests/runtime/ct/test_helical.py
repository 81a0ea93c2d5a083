import tracemalloc
from dataclasses import replace

import nibabel
import numpy as np
import pytest

import proxedge
from benchmarks.balls import Ellipsoid, helical_sinogram
from proxedge.errors import ProxedgeError
from proxedge.files.layers import planes_of
from proxedge.files.raw.scans import read_scan
from proxedge.runtime.ct.helical.helix import Gantry, Helix
from proxedge.runtime.ct.helical.projection import Volume, project
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.stack import Stack
from tests.helices import BALL, IMAGE, PHANTOM, SCANNER, arrays_of, ball_in, path_of

ABOUT_THE_BALL = {"slices": 5, "centre_mm": 3.0}


def tables(scanner=None, method=None, **image):
    scanner = {"kind": "ct-helical"} | (scanner or {})
    return {"scanner": scanner, "image": IMAGE | image, "method": method or {"name": "direct"}}


def saved(folder, arrays, name="scan.npz"):
    np.savez(folder / name, **arrays)
    return folder / name


def run(scan, *parts, **image):
    return proxedge.Pipeline(tables(*parts, **image), device="cpu").run(scan)


def opened(path, *parts, **image):
    return Protocol.from_tables(tables(*parts, **image)).open(read_scan(path))


def exact_fan(scanner, z_mm, slice_mm, views=72):
    angles, plane = np.arange(views) * 360 / views, scanner | {"rows": 1, "centre_row": 0}
    heights = z_mm + slice_mm * np.linspace(-0.6, 0.6, 5)
    return np.mean([helical_sinogram(PHANTOM, plane, angles, 0 * angles + z) for z in heights], 0)[
        0
    ]


@pytest.mark.parametrize(
    ("detector", "pitch", "sense"),
    [("curved", 1, 1), ("curved", -1.4, 1), ("flat", 0.5, -1), ("flat", -1, -1)],
)
def test_a_ball_is_at_its_place_and_water_reads_0(tmp_path, detector, pitch, sense):
    arrays = arrays_of(SCANNER | {"detector": detector}, pitch=pitch, sense=sense)
    result = run(saved(tmp_path, arrays), **ABOUT_THE_BALL)
    planes = planes_of(result.image.shape, result.record, result.source)
    np.testing.assert_allclose(ball_in(result.image, planes) * [1, -1, 1], BALL, atol=0.5)
    assert abs(result.image[:, 28:34, 26:34].mean()) < 6


@pytest.mark.parametrize("slice_mm", [4.0, 12.0])
def test_the_rebinned_fan_is_that_of_the_plane(tmp_path, slice_mm):
    scan = opened(saved(tmp_path, arrays_of()), slices=1, centre_mm=-1.0, slice_mm=slice_mm).scan
    errors = [np.abs(scan.data.middle() - exact_fan(SCANNER, z, slice_mm)) for z in (-3, -1, 1)]
    below, own, above = np.mean(errors, (1, 2))
    assert own < min(0.02, below, above)  # of line integrals up to 4.5


def test_each_depth_is_taken_from_its_own_rays(tmp_path, monkeypatch):
    """Far from the axis, the rays that cross the plane at their middle miss a thin disc."""
    scanner = SCANNER | {"rows": 32, "row_mm": 1.8, "centre_row": 15.5}
    disc = [Ellipsoid(at, (15, 15, 0.8), 0.02) for at in ((95, 0, 0), (0, 95, 0))]
    path = saved(tmp_path, arrays_of(scanner, disc, a_turn=120, length_mm=40))

    def contrast():
        (image,) = run(path, slices=1, slice_mm=1.0).image
        return min(image[23:25, 42:44].mean(), image[4:6, 23:25].mean()) + 1000

    own = contrast()
    monkeypatch.setattr("proxedge.runtime.ct.helical.rebinning.in_plane", lambda at, *_: at(0))
    assert own > max(750, 1.3 * contrast())


@pytest.mark.parametrize(("pitch", "slice_mm"), [(0.5, 4.0), (1.3, 4.0), (1.0, 12.0)])
@pytest.mark.parametrize("stated", [{}, {"photons": 3e4}])
def test_the_variances_foretell_the_noise_of_the_rebinned_rays(tmp_path, pitch, slice_mm, stated):
    """A sum over many rays has the sum of their variances, whatever noise they share."""
    faint = [Ellipsoid((0, 0, 0), (400, 400, 1e4), 0.002)]
    arrays, rng = arrays_of(phantom=faint, pitch=pitch), np.random.default_rng(0)
    scan = read_scan(saved(tmp_path, arrays))
    protocol = Protocol.from_tables(tables(stated, slices=1, slice_mm=slice_mm))
    sent = 3e4 * np.exp(-np.asarray(scan.data))

    def rebinned(counts):
        data = Stack.of(-np.log(counts / 3e4).astype("f4"))
        return protocol.open(replace(scan, data=data, origin="simulated")).scan

    exact, ratios = rebinned(sent).data.middle(), []
    for _ in range(8):
        noisy = rebinned(rng.poisson(sent))
        noise = (noisy.data.middle() - exact) / np.sqrt(noisy.variances.middle())
        # Over all views, a column and its mirror image hold the same lines.
        lines = (noise + noise[:, ::-1]).sum(0)[:32].reshape(-1, 4).sum(1)
        ratios += list(lines**2 / (2 * 4 * len(noise)))
    assert 0.65 < np.mean(ratios) < 1.4


def test_patients_share_a_fingerprint_and_the_record_has_the_pitch(tmp_path):
    other = {"length_mm": 50, "start_deg": -301.3, "centre_mm": -700, "sense": -1, "pitch": -0.8}
    first = run(saved(tmp_path, arrays_of()))
    second = run(saved(tmp_path, arrays_of(**other), "other.npz"))
    assert len(first.image) > len(second.image)
    assert first.record["fingerprint"] == second.record["fingerprint"]
    assert [x.record["notes"]["acquisition"]["pitch"] for x in (first, second)] == [1.0, 0.8]
    assert np.mean(second.source["heights"]) == pytest.approx(-700)
    thicker = run(tmp_path / "scan.npz", slice_mm=5.0)
    assert thicker.record["fingerprint"] != first.record["fingerprint"]


def test_memory_does_not_grow_with_the_length(tmp_path, monkeypatch):
    monkeypatch.setattr("proxedge.files.stored.BLOCK_BYTES", 2**17)
    cylinder, peaks = PHANTOM[:1], []
    for length_mm in (150, 150, 1200):  # the first fills the caches
        path = saved(tmp_path, arrays_of(phantom=cylinder, length_mm=length_mm))
        pipeline = proxedge.Pipeline(tables(slice_mm=16.0), device="cpu")
        tracemalloc.start()
        acquisition, _ = pipeline.open(read_scan(path))
        assert all(block.data.any() for block in acquisition.blocks())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * path.stat().st_size


def test_counts_with_an_unknown_axis_give_the_same_image(tmp_path):
    arrays = arrays_of()
    expected = run(saved(tmp_path, arrays), slices=2).image
    flats = 1e5 * np.hanning(80)[8:-8] * np.ones((8, 1))
    counts = (flats[:, None] * np.exp(-arrays.pop("sinogram"))).swapaxes(0, 1)
    del arrays["axis"]
    path = saved(tmp_path, arrays | {"projections": counts, "flats": flats}, "counts.npz")
    result = run(path, {"axis": "auto"}, slices=2)
    assert result.record["notes"]["axis"] == pytest.approx(SCANNER["axis"], abs=0.1)
    assert np.abs(result.image - expected).mean() < 5


def test_a_bare_array_takes_its_path_from_the_protocol(tmp_path):
    arrays = arrays_of(pitch=-1.0, start_deg=0, sense=-1)
    keys = SCANNER | {"views": 72, "pitch": -1.0, "reverse": True}
    bare, stated = run(arrays["sinogram"], keys, slices=2), run(saved(tmp_path, arrays), slices=2)
    np.testing.assert_allclose(bare.image, stated.image, atol=0.5)


def test_view_step_keeps_some_of_the_fans_views(tmp_path):
    path = saved(tmp_path, arrays_of())
    whole, some = opened(path, slices=1), opened(path, {"view_step": 3}, slices=1)
    np.testing.assert_allclose(some.scan.data.middle(), whole.scan.data.middle()[::3], atol=1e-5)
    assert some.geometry.angles_deg == whole.geometry.angles_deg[::3]


def _without(index):
    return lambda x: {
        name: np.delete(x[name], index, (name == "sinogram" and 1) or 0)
        for name in ("sinogram", "angles_deg", "source_z_mm")
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"angles_deg": -x["angles_deg"]}, "other sense of rotation"),
        (lambda x: {"sinogram": x["sinogram"][::-1]}, "rows in the other order"),
        (lambda x: {"source_z_mm": -x["source_z_mm"]}, "rows in the other order"),
        (lambda x: {"axis": 29.0}, "opposite rays disagree"),
        (lambda x: {"row_mm": 20.0}, "The cone is 10.2° wide"),
        (lambda x: {"row_mm": 4.0}, "The pitch is 1.8"),
        (lambda x: {"centre_row": 2.5}, "far from the middle"),
        (lambda x: {"axis": 20.0}, "no opposite ray"),
        (lambda x: {"angles_deg": np.radians(x["angles_deg"])}, "in degrees"),
        (lambda x: {"source_z_mm": x["source_z_mm"][:-1]}, "157 values of source_z_mm"),
        (lambda x: {"source_z_mm": x["source_z_mm"] ** 3 / 1200}, "variable pitch"),
        (_without(40), "not evenly spaced"),
        (_without(slice(60, None)), "one slice needs"),
    ],
)
def test_a_scan_that_would_come_out_wrong_is_refused(tmp_path, change, message):
    arrays = arrays_of()
    with pytest.raises(ProxedgeError, match=message):
        opened(saved(tmp_path, arrays | change(arrays)))


def test_noise_alone_is_not_taken_for_a_wrong_geometry(tmp_path):
    arrays = arrays_of(phantom=PHANTOM[:1])
    counts = np.random.default_rng(0).poisson(300 * np.exp(-arrays["sinogram"]))
    noisy = arrays | {"sinogram": -np.log(np.maximum(counts, 0.5) / 300)}
    assert opened(saved(tmp_path, noisy)).shape == (10, 48, 48)


@pytest.mark.parametrize(
    ("scanner", "image", "message"),
    [
        ({}, {"slices": 30}, "the scan covers -18.8"),
        ({}, {"centre_mm": 40.0}, "the scan covers"),
        ({}, {"slice_mm": 0.1}, "does not suit rows of 4 mm"),
        ({"pitch": 1.2}, {}, "but the scan has 1"),
    ],
)
def test_a_protocol_that_does_not_fit_is_refused(tmp_path, scanner, image, message):
    with pytest.raises(ProxedgeError, match=message):
        opened(saved(tmp_path, arrays_of()), scanner, **image)


@pytest.mark.parametrize("kind", ["ct-parallel", "ct-fan", "ct-cone"])
def test_no_other_scanner_takes_a_helix(tmp_path, kind):
    with pytest.raises(ProxedgeError, match="from a ct-helical scanner"):
        proxedge.Pipeline({"scanner": {"kind": kind}}).run(saved(tmp_path, arrays_of()))


def voxels(phantom, slices, slice_mm, size, pixel_mm):
    z, y, x = np.ogrid[: 2 * slices, : 2 * size[0], : 2 * size[1]]
    z, y, x = (
        (z - z.mean()) * slice_mm / 2,
        (y.mean() - y) * pixel_mm / 2,
        (x - x.mean()) * pixel_mm / 2,
    )
    fine = sum(
        mu * (((x - c[0]) / r[0]) ** 2 + ((y - c[1]) / r[1]) ** 2 + ((z - c[2]) / r[2]) ** 2 < 1)
        for c, r, mu in phantom
    )
    return fine.reshape(slices, 2, size[0], 2, size[1], 2).mean((1, 3, 5), "f4")


@pytest.mark.parametrize("detector", ["flat", "curved"])
def test_simulated_rays_are_the_exact_chords(detector):
    angles, heights = path_of(a_turn=11)
    volume = Volume(voxels(PHANTOM, 50, 1.5, (90, 121), 2.0).__getitem__, 50, 2.0, 1.5, 0.0)
    gantry = Gantry(500, 900, detector == "curved", 64, 9.0, 31.75, 8, 7.2, 3.5)
    ours = project(volume, gantry, Helix(angles, heights).angles, heights).swapaxes(0, 1)
    scanners = (SCANNER | {"detector": detector, "axis": 31.75 + x} for x in (-0.25, 0.25))
    exact = np.mean([helical_sinogram(PHANTOM, x, angles, heights, None, 3) for x in scanners], 0)
    assert np.abs(ours - exact).mean() < 0.01  # most of it is the voxels' own


@pytest.mark.parametrize(
    "method",
    [{"name": "direct"}, {"name": "pgd", "model": "ct-lpn", "planes": 3, "steps": 4}],
    ids=["direct", "planes"],
)
def test_a_simulated_file_gives_its_truth_back(tmp_path, method):
    hu = 1000 * (voxels(PHANTOM, 6, 4.0, (48, 48), 5.0) / 0.02 - 1)
    np.savez(tmp_path / "body.npz", hu=hu, pixel_mm=5.0)
    keys = SCANNER | {"views": 72, "pitch": -1.2, "photons": 1e6, "reverse": True}
    (scan,) = proxedge.simulate(tmp_path / "body.npz", protocol=tables(keys), out=tmp_path / "s")
    with np.load(scan) as file:
        assert file["sinogram"].shape == (8, len(file["source_z_mm"]), 64)
    result = run(scan, keys, method)
    errors = [np.abs(result.image - truth).mean() for truth in (result.truth, result.truth[::-1])]
    assert result.image.shape == (6, 48, 48)
    assert errors[0] < min(40, 0.7 * errors[1])


def test_the_independent_simulators_ball_is_at_its_place(shared_data):
    if not (path := shared_data / "scanner" / "helical_cmbcrc_ct_001.npz").exists():
        pytest.skip(f"{path} is absent")
    image = {"size": 256, "slices": 5, "centre_mm": 6.25}
    result = proxedge.Pipeline({"scanner": {"kind": "ct-helical"}, "image": image}).run(path)
    planes = planes_of(result.image.shape, result.record, result.source)
    found = ball_in(result.image - 900, planes)
    np.testing.assert_allclose(found * [1, -1, 1], (60, 35, 6.25), atol=0.5)


@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_a_calibration_on_images_draws_slices_and_covers_only_its_pitch(tmp_path):
    keys = SCANNER | {"views": 24, "photons": 1e5}
    method = {"name": "pgd", "model": "ct-lpn", "steps": 2, "refiner": "ct-refiner"}
    rng, grid = np.random.default_rng(0), {"size": 24, "pixel_mm": 10.0}
    for patient in range(7):
        spots = [Ellipsoid((*rng.uniform(-55, 55, 2), 0), (25, 25, 30), x) for x in (0.02, -0.01)]
        mu = voxels([PHANTOM[0], *spots], 9 + patient, 2.5, (24, 24), 10.0)
        volume = nibabel.Nifti1Image((1000 * (mu / 0.02 - 1)).T, np.diag([-10, -10, 2.5, 1]))
        (folder := tmp_path / ("archive" if patient else "new")).mkdir(exist_ok=True)
        volume.to_filename(folder / f"{patient}.nii")
    protocol, made = tables(keys, method, **grid), tmp_path / "c.npz"
    options = {"epsilon": 0.6, "delta": 0.45, "one_subject_per_file": True, "slices": 2}
    proxedge.calibrate(tmp_path / "archive", protocol=protocol, out=made, **options)
    pipeline = proxedge.Pipeline(protocol, calibration=made, device="cpu")

    def result_at(pitch):
        own = tables(keys | {"pitch": pitch}, **grid)
        (scan,) = proxedge.simulate(tmp_path / "new", protocol=own, out=tmp_path / str(pitch))
        return pipeline.run(scan)

    result = result_at(-1.0)
    assert result.record["calibration"]["covered"]
    assert len(result.image) == 5  # of 4 mm, from 9 of 2.5 mm
    with pytest.warns(UserWarning, match="its pitch is 1.4"):
        assert not result_at(1.4).record["calibration"]["covered"]


def test_a_detector_of_one_row_will_do(tmp_path):
    scanner = SCANNER | {"rows": 1, "centre_row": 0.0}
    arrays = arrays_of(scanner, pitch=1.2 / 8, length_mm=30)
    result = run(saved(tmp_path, arrays | {"sinogram": arrays["sinogram"][0]}), **ABOUT_THE_BALL)
    planes = planes_of(result.image.shape, result.record, result.source)
    np.testing.assert_allclose(ball_in(result.image, planes) * [1, -1, 1], BALL, atol=0.5)
