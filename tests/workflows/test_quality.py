import json

import numpy as np
import pytest
from typer.testing import CliRunner

import proxedge
from proxedge import ProxedgeError
from proxedge.cli import app
from proxedge.workflows.phantoms import phantom
from proxedge.workflows.quality.finding import NoPhantomError, uniform_phantom
from proxedge.workflows.quality.phantom import INSERTS_HU
from tests.dicoms import PATIENT_ID, ct_series
from tests.toys import toml_text

TV = {"name": "tv", "steps": 10}
IMAGES = {"scanner": {"kind": "ct-image", "dose": 0.25}, "image": {"pixel_mm": 2.0}}
RAYS = {"scanner": {"kind": "ct-parallel", "views": 90}, "image": {"size": 64, "pixel_mm": 3.0}}


def water(count, noise=10, cupping=0):
    """Off the centre, in an acrylic wall, and on a couch. Its pixels are 2 mm wide."""
    rows, columns = np.indices((128, 128))
    reach = np.hypot(rows - 58, columns - 70) / 48
    hu = np.select([reach < 0.95, reach < 1], [3 + cupping * reach**2, 120], -1000.0)
    hu[105:110, 10:118] = 200
    return np.rint(hu + np.random.default_rng(0).normal(0, noise, (count, 128, 128)))


def values(report, *keys):
    found = report["columns"]
    for key in (*keys, "value"):
        found = [each[key] for each in found]
    return found


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    page = tmp_path_factory.mktemp("quality") / "page.html"
    return proxedge.quality(protocol=IMAGES | {"method": TV}, repeats=8, noise=20, out=page), page


def test_a_method_is_set_beside_direct_at_both_doses(simulated):
    report, page = simulated
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    own, same, routine = values(report, "noise_hu")
    assert (same, routine) == pytest.approx((40, 20), rel=0.05)
    assert own < 0.8 * same
    for key in ("d_npw", "d_hotelling"):
        assert values(report, key)[2] == pytest.approx(2 * values(report, key)[1], rel=0.2)
    for name, hu in INSERTS_HU.items():
        assert values(report, "inserts_hu", name)[2] == pytest.approx(hu, abs=3)
    low, high = (values(report, "ttf", name, "f50_per_mm") for name in ("soft tissue", "bone"))
    assert low[1] == pytest.approx(high[1], rel=0.01)
    assert low[0] < 0.9 * high[0]
    assert "less well than in the direct image at the routine dose" in page.read_text()


def test_a_raw_protocol_s_own_photons_set_its_noise():
    def noise_at(photons, dose=None):
        protocol = RAYS | {"scanner": RAYS["scanner"] | {"photons": photons}}
        return values(proxedge.quality(protocol=protocol, dose=dose, repeats=8), "noise_hu")

    low, routine = noise_at(1e4)
    assert low == pytest.approx(2 * routine, rel=0.1)
    assert noise_at(4e4, dose=1) == pytest.approx([routine], rel=0.1)


def test_streaks_of_bone_do_not_spoil_a_faint_edge():
    scanner = {"kind": "ct-parallel", "views": 30, "photons": 1e5}
    protocol = {"scanner": scanner, "image": {"size": 96, "pixel_mm": 3.0}}
    report = proxedge.quality(protocol=protocol, dose=1, repeats=4)
    low, high = (values(report, "ttf", name, "f50_per_mm") for name in ("soft tissue", "bone"))
    assert low == pytest.approx(high, rel=0.05)


def test_a_scan_gives_the_geometry_that_the_protocol_leaves_out(tmp_path):
    np.savez(tmp_path / "body.npz", hu=phantom(np.random.default_rng(0), 64)[None])
    (scan,) = proxedge.simulate(tmp_path / "body.npz", protocol=RAYS, out=tmp_path / "scan.npz")
    bare = {"scanner": {"kind": "ct-parallel", "dose": 1 / 9}}
    with pytest.raises(ProxedgeError, match="--like"):
        proxedge.quality(protocol=bare)
    report = proxedge.quality(protocol=bare, like=scan, repeats=8)
    assert report["phantom"]["pixel_mm"] == 3
    assert values(report, "noise_hu") == pytest.approx([37.5, 12.5], rel=0.15)
    assert values(report, "inserts_hu", "acrylic") == pytest.approx([120, 120], abs=8)


def test_a_site_s_own_series(tmp_path):
    rods = water(2)
    rods[:, 50:60, 60:70] += 100
    hu = np.concatenate([water(8, 20, cupping=10), rods, np.full((1, 128, 128), -1000)])
    low = ct_series(tmp_path / "Smith", hu, ConvolutionKernel="<B>B30F")
    routine = ct_series(tmp_path / "Jones", water(3, 10), SeriesInstanceUID="1.2.3.9")
    page = tmp_path / "page.html"
    report = proxedge.quality([low, routine], protocol=IMAGES | {"method": TV}, out=page)
    assert report["series"][0]["slices_used"] == list(range(8))
    assert report["series"][0]["diameter_mm"] == pytest.approx(192, abs=3)
    assert values(report, "noise_hu")[1::2] == pytest.approx([20, 10], rel=0.04)
    assert values(report, "noise_hu")[0] < 15
    assert values(report, "centre_hu")[1::2] == pytest.approx([3, 3], abs=1.2)
    assert values(report, "uniformity_hu")[1] == pytest.approx(10 * 0.7**2, abs=1.5)
    assert "ttf" not in report["columns"][0]
    text = page.read_text()
    assert "were not measured" in text
    assert "&lt;B&gt;B30F" in text
    for secret in ("<B>", "Smith", "Jones", PATIENT_ID, "Phantöm", "1.2.3.9"):
        assert secret not in text + json.dumps(report, ensure_ascii=False).replace("<B>", "")
    with pytest.raises(ProxedgeError, match="another scan"):
        proxedge.quality(routine, protocol=IMAGES, out=page)


def test_one_slice_on_the_command_line(tmp_path):
    (tmp_path / "p.toml").write_text(toml_text(IMAGES))
    line = ["quality", "--protocol", f"{tmp_path}/p.toml", str(ct_series(tmp_path / "s", water(1)))]
    assert "one slice gives none" in CliRunner().invoke(app, line).stdout
    (column,) = json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout)["columns"]
    assert column["noise_hu"] == {"value": pytest.approx(10, rel=0.05), "error": None}


def test_a_patient_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    series = ct_series(tmp_path / "s", [phantom(rng, 128) + rng.normal(0, 10, (128, 128))] * 2)
    with pytest.raises(ProxedgeError, match="not a scan of a uniform phantom"):
        proxedge.quality(series, protocol=IMAGES, out=tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("hu", "fault"),
    [
        (water(1, noise=0)[0], "no noise"),
        (water(1)[0] + 300, "far from water"),
        (water(1)[0] - 2000, "nothing solid"),
        (water(1)[0].repeat(2, axis=1), "not round"),
        (water(1, 5)[0] + np.pad(np.full((8, 8), 15), 60), "structure"),
    ],
)
def test_what_is_no_uniform_phantom(hu, fault):
    with pytest.raises(NoPhantomError, match=fault):
        uniform_phantom(hu, 2.0)


@pytest.mark.parametrize("noise", [1, 10, 100])
def test_a_phantom_is_found_at_any_noise(noise):
    body = uniform_phantom(water(1, noise, cupping=-20)[0], 2.0)
    assert (*body.centre, body.radii[0]) == pytest.approx((58, 70, 48), abs=1)


@pytest.mark.parametrize(
    ("protocol", "options", "message"),
    [
        ({"scanner": {"kind": "mri-cartesian"}}, {}, "acceptance test of CT"),
        (RAYS | {"scanner": {"kind": "ct-cone"}}, {}, "several slices together"),
        (IMAGES | {"method": TV | {"planes": 3}}, {}, "several slices together"),
        (RAYS | {"image": {"size": 64}}, {}, "measured in HU"),
        (RAYS | {"image": {"size": 32, "pixel_mm": 3.0}}, {}, "too few pixels"),
        ({"scanner": {"kind": "ct-image", "noise_std": 9}}, {"noise": 5}, "Leave out --noise"),
        (IMAGES, {"noise": float("nan")}, "from 0.1 to 500"),
        (IMAGES, {"dose": 0.5}, "Leave out --dose"),
        (IMAGES, {"repeats": 1}, "from 4 to 256"),
        (IMAGES, {"series": "s", "noise": 5}, "for the simulated phantom"),
        (IMAGES, {"out": "page.pdf"}, "not a web page"),
    ],
)
def test_refusals(protocol, options, message):
    with pytest.raises(ProxedgeError, match=message):
        proxedge.quality(protocol=protocol, **options)
