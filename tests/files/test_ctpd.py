import json

import numpy as np
import pydicom
import pytest

import proxedge
from benchmarks.balls import Ellipsoid
from proxedge.errors import ProxedgeError
from proxedge.files.dicom.series import find_series
from proxedge.files.raw.ctpd import read_projections
from proxedge.runtime.protocol import Protocol
from tests.helices import BALL, IMAGE, PHANTOM, SCANNER, ball_in, gantry_views, write_ctpd
from tests.serving.sites import Site

TABLES = {"scanner": {"kind": "ct-helical"}, "image": IMAGE | {"slices": 5}}
# Far larger than a scanner's, so that any that is ignored shows on these coarse cells.
SPOTS = np.array([[0.009, 0, 0], [-0.009, -4.0, 30.0]])


def scan_in(folder, spots=SPOTS[:1] * 0, a_turn=48, turns=1.7, phantom=PHANTOM, **options):
    steps = np.arange(round(turns * a_turn * len(spots))) / (a_turn * len(spots))
    angles, heights = 1 - 2 * np.pi * steps, 3 + 32 * (steps - steps.mean())
    shifts = np.resize(spots, (len(steps), 3))
    views = gantry_views(phantom, angles, heights, shifts)
    if (photons := options.get("photons")) is not None:
        options["photons"] = sent = photons * np.outer(1 + steps, np.hanning(96)[16:-16])
        counts = np.random.default_rng(len(str(phantom))).poisson(sent[..., None] * np.exp(-views))
        views = -np.log(np.maximum(counts, 0.5) / sent[..., None])
    return write_ctpd(folder, views, angles, heights, shifts, **options)


def read(folder):
    (series,) = find_series(sorted(folder.iterdir()))
    return read_projections(series)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = scan_in(tmp_path_factory.mktemp("ctpd") / "plain")
    return folder, proxedge.Pipeline(TABLES, device="cpu").run(folder)


@pytest.mark.parametrize(
    ("position", "axes"),
    [("FFS", (-1, -1, 1)), ("HFS", (1, -1, -1)), ("FFP", (1, 1, 1)), ("HFP", (-1, 1, -1))],
)
def test_a_ball_is_at_its_place_in_the_patient(tmp_path, plain, position, axes):
    """From the table's end, one who lies supine and head first has their left on the right."""
    folder = scan_in(tmp_path / "a", PatientPosition=position)
    result = proxedge.Pipeline(TABLES, device="cpu").run(folder)
    found = ball_in(result.image, np.array(result.source["planes"]))
    np.testing.assert_allclose(found, np.multiply(BALL, axes), atol=0.6)
    assert result.record["fingerprint"] == plain[1].record["fingerprint"]


@pytest.mark.parametrize(("version_8", "position"), [(False, "FFS"), (True, "HFS")])
def test_a_flying_focal_spot_gives_the_image_of_a_still_one(tmp_path, plain, version_8, position):
    folder = scan_in(tmp_path / "a", SPOTS, version_8=version_8, PatientPosition=position)
    image = proxedge.Pipeline(TABLES, device="cpu").run(folder).image
    image = image[::-1, :, ::-1] if position == "HFS" else image
    assert np.abs(image - plain[1].image)[:, 12:36, 8:40].mean() < 14


def test_stated_photons_give_the_variances(tmp_path):
    air = [Ellipsoid((0, 0, 0), (300, 300, 1e4), 0.001)]
    dim, bright = (
        Protocol.from_tables(TABLES).open(read(folder)).scan.variances.middle()
        for folder in (
            scan_in(tmp_path / "a", phantom=air, photons=1e5),
            scan_in(tmp_path / "b", phantom=air, photons=1e5, private={0x70331065: _flat(1e7)}),
        )
    )
    assert 1e7 * np.exp(-0.6) * bright[:, 32].mean() == pytest.approx(0.9, abs=0.2)
    assert dim[:, 0].mean() > 3 * dim[:, 32].mean() > 90 * bright[:, 32].mean()


def _flat(photons):
    return np.full(SCANNER["detectors"], photons, "<f4").tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"private": {0x70371009: b"AXIAL "}}, "an axial scan"),
        ({"private": {0x7029100B: b"SPHERICAL "}}, "neither cylindrical nor flat"),
        ({"private": {0x70331061: b"\2\0"}}, "several sources"),
        ({"private": {0x70391009: b"NO"}}, "without their logarithm"),
        ({"GantryDetectorTilt": 12}, "tilted"),
        ({"private": {0x70291010: b"\4\0"}}, "does not hold 64 x 4"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, options, message):
    with pytest.raises(ProxedgeError, match=message):
        read(scan_in(tmp_path / "a", turns=0.1, **options)).data.middle()


@pytest.mark.parametrize("left", [None, 200, -100])
def test_a_lost_view_is_refused(tmp_path, left):
    folder = scan_in(tmp_path / "a")
    file = folder / "000007.dcm"
    file.write_bytes(file.read_bytes()[:left]) if left else file.unlink()
    with pytest.raises(ProxedgeError, match=r"missing|damaged"):
        proxedge.Pipeline(TABLES, device="cpu").run(folder)


def test_views_are_never_taken_for_images(tmp_path, plain):
    with pytest.raises(ProxedgeError, match="holds 'sinogram'"):
        proxedge.Pipeline({"scanner": {"kind": "ct-image"}}).run(plain[0])
    with pytest.raises(ProxedgeError, match="raw CT scan"):
        proxedge.simulate(plain[0], protocol={"scanner": {"kind": "ct-image"}}, out=tmp_path)


def test_init_and_inspect_show_the_scan_and_not_the_patient(tmp_path, plain):
    report, text = proxedge.inspect(plain[0]), proxedge.init(plain[0], out=tmp_path / "p.toml")
    assert report["sinogram"] == [8, 82, 64]
    assert (report["helix"]["views_a_turn"], report["helix"]["feed_mm"]) == (48, 32)
    assert report["scanner"].items() >= {"axis": 31.75, "row_mm": 7.2, "mu_water": 0.02}.items()
    assert not any(word in json.dumps(report) + text for word in ("Doe", "4711"))
    assert proxedge.Pipeline(tmp_path / "p.toml").protocol.open(read(plain[0])).shape[0] == 6


def test_the_real_view(shared_data):
    if not (path := shared_data / "scanner" / "ctpd_one_view.dcm").exists():
        pytest.skip(f"{path} is absent")
    scan = read_projections(*find_series([path]))
    stated = {"source_to_axis_mm": 595, "source_to_detector_mm": 1085.6, "centre_row": 15.5}
    assert scan.scanner.items() >= (stated | {"mu_water": 0.0192, "detector": "curved"}).items()
    assert (scan.data.shape, scan.defaults) == ((1, 32, 736), {"axis": 368.625})
    np.testing.assert_allclose(scan.helix.spots, [[-np.degrees(3.361e-4), 0, 0]], atol=1e-4)
    view = scan.data.middle()
    assert abs(view[:, :20]).max() < 0.1 < 3 < view[:, 368].max()  # air, and a phantom's end
    with pytest.raises(ProxedgeError, match="1 view"):
        proxedge.Pipeline(TABLES).run(path)


@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_projections_become_a_certified_series_in_the_patients_study(tmp_path):
    """It is calibrated on other patients' low-dose projections, against their full-dose images."""
    rng = np.random.default_rng(0)
    tables = {"scanner": {"kind": "ct-helical"}, "image": {"size": 24, "pixel_mm": 10.0}}
    for patient in range(7):
        parts = [Ellipsoid((*rng.uniform(-55, 55, 2), 3), (20, 20, 30), mu) for mu in (0.02, -0.01)]
        body = [Ellipsoid((0, 0, 0), (*rng.uniform(80, 110, 2), 1e4), 0.02), *parts]
        scan = {"a_turn": 24, "turns": 1.2 + 0.04 * patient, "phantom": body}
        scan |= {"PatientID": f"MRN-{patient}", "StudyInstanceUID": f"1.2.{patient + 1}"}
        scan_in(tmp_path / ("low" if patient else "new") / str(patient), photons=1e3, **scan)
        scan_in(tmp_path / "full" / str(patient), **scan)
    proxedge.reconstruct(tmp_path / "full", protocol=tables, out=tmp_path / "truth", format="dicom")
    tables["method"] = {"name": "pgd", "model": "ct-lpn", "steps": 3, "refiner": "ct-refiner"}
    made, options = tmp_path / "c.npz", {"epsilon": 0.6, "delta": 0.45, "truth": tmp_path / "truth"}
    proxedge.calibrate(tmp_path / "low", protocol=tables, out=made, **options)
    (out,) = proxedge.reconstruct(
        tmp_path / "new", protocol=tables, calibration=made, out=tmp_path / "out", format="dicom"
    )
    images = [pydicom.dcmread(file) for file in sorted(out.rglob("*.dcm"))]
    assert len({image.SeriesInstanceUID for image in images}) == 3
    for image in images:
        assert (image.PatientID, image.StudyInstanceUID) == ("MRN-0", "1.2.1")
        assert (image.SOPClassUID, image.SliceThickness) == (pydicom.uid.CTImageStorage, 4)
        assert json.loads(image.private_block(0x71, "proxedge")[1].value)["calibration"]["covered"]


def test_the_service_takes_a_folder_of_views(tmp_path, plain):
    site = Site(tmp_path, TABLES)
    site.drop(plain[0].iterdir())
    site.wait(stride=5)
    ((first, *others),) = site.archive.series()
    assert (first.PatientID, first.StudyInstanceUID, len(others)) == ("MRN-4711", "1.2.3.4", 4)


def test_the_central_column_of_a_ge_scan_is_found(tmp_path):
    other_end = SCANNER | {"axis": 64 - SCANNER["axis"] - 2}
    scan = read(scan_in(tmp_path / "a", Manufacturer="GE MEDICAL SYSTEMS", scanner=other_end))
    protocol = Protocol.from_tables(TABLES)
    opened = protocol.open(scan)
    assert opened.geometry.axis == pytest.approx(SCANNER["axis"], abs=0.1)
    assert protocol.on(opened.geometry).described()["scanner"]["axis"] == "auto"


def test_the_simulated_helix_gives_one_image_from_either_format(tmp_path, shared_data):
    if not (path := shared_data / "scanner" / "helical_cmbcrc_ct_001.npz").exists():
        pytest.skip(f"{path} is absent")
    with np.load(path) as file:
        near = abs(file["source_z_mm"] - 6.25) < 10.5
        views = file["sinogram"][::-1, near].astype("f4").transpose(1, 2, 0)
        angles, heights = np.pi - np.radians(file["angles_deg"][near]), file["source_z_mm"][near]
        scanner = {key: file[key] for key in SCANNER if key in file}
    image = {"size": 128, "pixel_mm": 3.6, "slices": 1, "slice_mm": 2.5, "centre_mm": 6.25}
    pipeline = proxedge.Pipeline(TABLES | {"image": image}, device="cpu")
    folder = write_ctpd(tmp_path / "a", views, angles, heights, scanner=scanner)
    # The files round the angles to single precision, and the readings to 16 bits.
    np.testing.assert_allclose(pipeline.run(folder).image, pipeline.run(path).image, atol=5)
