"""What each release stored and offered still holds. `pin.py` wrote the folders beside this file."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import proxedge
from tests.released.surface import MODULES, flags, names_in

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/cases.json"))
CASES = {
    f"{release.name}/{name}": case | {"release": release, "name": name}
    for release in RELEASES
    for name, case in json.loads((release / "cases.json").read_text()).items()
}
CALIBRATED = [
    key
    for key, case in CASES.items()
    if (case["release"] / f"{case['name']}.calibration.npz").exists()
]
# Processors round differently, and nonlinear steps enlarge that: up to 5e-4 of the image's range
# between NumPy and a traced graph.
TOLERANCE = 1e-3


def reconstructed(case, folder, **options):
    scan = case["release"] / "scans" / case["scan"]
    (path,) = proxedge.reconstruct(
        scan, protocol=case["protocol"], out=folder, device="cpu", **options
    )
    with np.load(path) as stored:
        return dict(stored) | {"record": json.loads(stored["record"].item())}


def worst_error(result, case, stage=""):
    """As a share of the pinned image's range."""
    with np.load(case["release"] / "results.npz") as pinned:
        keys = {name: f"{case['name']}{stage}.{name}" for name in ("image", "lower", "upper")}
        errors = [
            np.abs(result[name] - pinned[key]).max() for name, key in keys.items() if key in pinned
        ]
        return max(errors) / np.ptp(pinned[f"{case['name']}.image"])


def earlier_weighting(key):
    """Rays were weighted evenly in 0.1.0, and then by their counts, where there were photons."""
    case = CASES[key]
    if "photons" in case["protocol"]["scanner"] or "ct-counts" in key:
        return "even" if key.startswith("0.1.0") else "counts"
    return "even" if has_old_projector(key) else None


def is_improved(key):
    return CASES[key]["protocol"]["method"]["name"] != "direct" and bool(earlier_keys(key))


def earlier_keys(key):
    if key >= "0.3":
        return {}
    if CASES[key]["protocol"]["scanner"]["kind"] == "ct-image":
        return {"noise_model": "patches"}
    return {"weighting": earlier_weighting(key)} if earlier_weighting(key) else {}


def has_old_projector(key):
    """Fans with even weights had a slower one up to 0.2.0."""
    scanner = CASES[key]["protocol"]["scanner"]
    return scanner["kind"] == "ct-fan" and key < ("0.3" if "noise_std" in scanner else "0.2")


def as_released(key):
    tables = CASES[key]["protocol"]
    earlier = earlier_keys(key) if is_improved(key) else {}
    earlier |= {"projector": "rebinning"} if has_old_projector(key) else {}
    return CASES[key] | {"protocol": tables | {"scanner": tables["scanner"] | earlier}}


@pytest.mark.parametrize(
    "key",
    ["0.1.0/ct-photons-pgd", "0.2.0/ct-photons-pgd", "0.1.0/ct-counts-tv", "0.1.0/ct-fan-flat-pgd"],
)
def test_an_improved_default_has_a_fingerprint_of_its_own(key, tmp_path):
    result = reconstructed(CASES[key], tmp_path)
    assert result["record"]["fingerprint"] != CASES[key]["fingerprint"]


@pytest.mark.parametrize("key", CASES)
@pytest.mark.filterwarnings("ignore:.*The assumed noise")
@pytest.mark.filterwarnings("ignore:.*outside what the refiner")
def test_a_stored_scan_gives_its_fingerprint_and_its_result(key, tmp_path):
    result = reconstructed(as_released(key), tmp_path)
    assert result["record"]["fingerprint"] == CASES[key]["fingerprint"]
    assert worst_error(result, CASES[key]) < TOLERANCE


@pytest.mark.parametrize("method", ["tv", "pgd", "admm", "diffusion"])
@pytest.mark.parametrize("scanner", ["ct-parallel", "mri-coils", "blur"])
def test_a_change_of_a_fifth_in_a_tuned_strength_would_show(scanner, method, tmp_path):
    case = CASES[f"0.1.0/{scanner}-{method}"]
    changed = case["protocol"] | {"method": case["protocol"]["method"] | {"strength": 1.2}}
    assert worst_error(reconstructed(case | {"protocol": changed}, tmp_path), case) > TOLERANCE


@pytest.mark.parametrize("key", CALIBRATED)
def test_a_stored_calibration_goes_on_certifying(key, tmp_path, recwarn):
    case = CASES[key]
    result = reconstructed(
        case, tmp_path, calibration=case["release"] / f"{case['name']}.calibration.npz"
    )
    assert result["record"]["calibration"]["covered"]
    assert any("would do better" in str(each.message) for each in recwarn) == is_improved(key)
    assert result["record"]["fingerprint"] == case["fingerprint"]
    assert worst_error(result, case, ".certified") < 5 * TOLERANCE  # λ multiplies the raw ends


@pytest.mark.parametrize("module", MODULES)
def test_the_user_docs_show_every_name_that_is_pinned(module):
    if module == "proxedge.export":
        pytest.importorskip("torch")
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    text = " ".join(page.read_text("utf-8") for page in pages if page.name != "development.md")
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    assert {name.rpartition(".")[2] for name in names_in(module)} <= words


def surface_of(release):
    return json.loads((release / "surface.json").read_text())


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_call_that_worked_still_binds(release, module):
    if module == "proxedge.export":
        pytest.importorskip("torch")
    now = names_in(module)
    for name, before in surface_of(release)["python"][module].items():
        assert name in now
        current = {parameter["name"]: (at, parameter) for at, parameter in enumerate(now[name])}
        for place, parameter in enumerate(before):
            at, same = current.pop(parameter["name"])
            assert same["kind"] == parameter["kind"], (name, parameter)
            assert parameter["default"] in (None, same["default"]), (name, parameter)
            assert at == place or parameter["kind"] == "KEYWORD_ONLY", (name, parameter)
        assert all(added["default"] for _, added in current.values()), name


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_command_line_that_worked_still_parses(release):
    now = flags()
    for command, before in surface_of(release)["commands"].items():
        for flag, old in before.items():
            new = now[command].pop(flag)
            assert new["values"] == old["values"], (command, flag)
            assert old["required"] or new["default"] == old["default"], (command, flag)
            assert set(old["choices"]) <= set(new["choices"]) or not new["choices"], (command, flag)
        assert not any(added["required"] for added in now[command].values()), command
