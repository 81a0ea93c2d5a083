"""Store what a release does, for every later one to be tested against.

    python -m tests.released.pin tests/released/VERSION

Run it once, with the release itself installed. A stored folder is never written again. It
holds only the cases whose fingerprints or calibrations are new.
"""

import json
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np

import proxedge
from tests.released.surface import MODULES, flags, names_in
from tests.toys import phantoms

_SAMPLED = {"samples": 3, "alpha": 0.5}
METHODS = {
    "direct": {"name": "direct"},
    "tv": {"name": "tv"},
    "pgd": {"name": "pgd", "model": "ct-lpn"},
    "admm": {"name": "admm", "model": "ct-lpn"},
    "diffusion": {"name": "diffusion", "model": "ct-diffusion", **_SAMPLED},
}
VARIANTS = {
    "refined": METHODS["pgd"] | {"refiner": "ct-refiner"},
    "rounds": METHODS["pgd"] | {"refiner": "ct-refiner-2", "keep_noise": 0.5},
    "fast": {"name": "direct", "refiner": "ct-refiner-2"},
    "hqs": {"name": "hqs", "model": "ct-lpn", "start": "adjoint"},
    "ramp": {"name": "direct", "filter": "ramp"},
    "perturbed": METHODS["pgd"] | _SAMPLED,
    **{name: METHODS["diffusion"] | {"sampler": name} for name in ("diffpir", "dds", "dps")},
}
_GRID = {"size": 16, "pixel_mm": 16.0}
_CT = {"kind": "ct-parallel", "views": 12}
_FAN = {"kind": "ct-fan", "views": 24, "source_to_axis_mm": 540, "source_to_detector_mm": 950}
PROTOCOLS = {
    path.stem: tomllib.loads(path.read_text("utf-8"))
    for path in sorted((Path(__file__).parents[1] / "protocols").glob("*.toml"))
} | {
    "ct-photons": {"scanner": _CT | {"photons": 1e4}, "image": _GRID},
    "ct-limited-arc": {"scanner": _CT | {"arc_deg": 90, "noise_std": 0.02}, "image": _GRID},
    "ct-counts": {"scanner": _CT | {"detector_mm": 16.0}, "image": _GRID},
    "ct-fan-photons": {"scanner": _FAN | {"photons": 1e4}, "image": _GRID},
    "ct-fan-bowtie": {"scanner": _FAN | {"photons": 1e4, "bowtie": 8}, "image": _GRID},
}
CALIBRATED = {
    "ct-parallel": "diffusion",
    "ct-photons": "refined",
    "ct-counts": "perturbed",
    "ct-fan-photons": "pgd",
    "ct-cone": "pgd",
    "ct-fan-bowtie": "fast",
    "ct-helical": "pgd",
    "ct-image": "rounds",
    "mri-coils": "pgd",
}
_CALIBRATIONS = {path.name for path in Path(__file__).parent.glob("*/*.calibration.npz")}
EARLIER = {
    case["fingerprint"]
    for path in Path(__file__).parent.glob("*/cases.json")
    for case in json.loads(path.read_text()).values()
}


def write_scans(folder, name, count, seed):
    """Scans of one phantom each. Those of `ct-counts` are saved as a detector gives them."""
    tables, kind = PROTOCOLS[name], PROTOCOLS[name]["scanner"]["kind"]
    key = {"ct-": "hu", "mri": "magnitude"}.get(kind[:3], "image")
    (folder / "images").mkdir(parents=True)
    for index, image in enumerate(phantoms(count, 40, seed)):
        image = image if key == "hu" else np.clip(image / 2000 + 0.5, 0, 1)
        if tables["image"].get("channels") == 3:
            image = np.stack([image, image**2, image[::-1]])
        np.savez(folder / "images" / f"phantom-{seed}-{index}", **{key: image[None]})
    scans = proxedge.simulate(folder / "images", protocol=tables, out=folder / "scans")
    rng = np.random.default_rng(seed)
    for scan in scans if name == "ct-counts" else ():
        with np.load(scan) as stored:
            kept = {key: stored[key] for key in ("truth", "subject", "angles_deg")}
            counts = rng.poisson(2e4 * np.exp(-stored["sinogram"].astype(float)))
        np.savez(scan, counts=counts, flats=np.full(counts.shape[-1], 2e4), **kept)
    return scans


def pin(out, scratch):
    cases, arrays = {}, {}
    (out / "scans").mkdir(parents=True)
    for name, tables in PROTOCOLS.items():
        (made,) = write_scans(scratch / name, name, 1, seed=0)
        scan = out / "scans" / f"{name}.npz"
        varied = name in ("ct-parallel", "ct-photons", "ct-counts", "ct-image", "ct-fan-bowtie")
        for label, method in (METHODS | VARIANTS if varied else METHODS).items():
            case, protocol = f"{name}-{label}", tables | {"method": method}
            calibration = out / f"{case}.calibration.npz"
            calibrates = CALIBRATED.get(name) == label and calibration.name not in _CALIBRATIONS
            (result,) = proxedge.reconstruct(made, protocol=protocol, out=scratch / f"{case}.npz")
            with np.load(result) as stored:
                fingerprint = json.loads(stored["record"].item())["fingerprint"]
                if fingerprint in EARLIER and not calibrates:
                    continue
                scan.write_bytes(made.read_bytes())
                arrays |= {
                    f"{case}.{n}": stored[n] for n in ("image", "lower", "upper") if n in stored
                }
            cases[case] = {"scan": scan.name, "protocol": protocol, "fingerprint": fingerprint}
            if calibrates:
                site = write_scans(scratch / case, name, 40, seed=1)
                results = proxedge.reconstruct(
                    site, protocol=protocol, out=scratch / case / "results"
                )
                discs = [48] if "pixel_mm" in tables["image"] else []
                proxedge.calibrate(results, epsilon=0.2, delta=0.2, discs=discs, out=calibration)
                proxedge.apply(result, calibration=calibration, out=scratch / "certified.npz")
                with np.load(scratch / "certified.npz") as stored:
                    arrays |= {f"{case}.certified.{n}": stored[n] for n in ("lower", "upper")}
    np.savez_compressed(out / "results.npz", **arrays)
    surface = {"python": {module: names_in(module) for module in MODULES}, "commands": flags()}
    for name, content in (("cases", cases), ("surface", surface)):
        (out / f"{name}.json").write_text(json.dumps(content, sort_keys=True) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pin(Path(sys.argv[1]), Path(folder))
