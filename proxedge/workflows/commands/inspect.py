"""`proxedge inspect`: what a file is, and what it says about itself. It names no subject."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from proxedge.calib import Calibration
from proxedge.errors import ProxedgeError
from proxedge.files.classify import kind_of
from proxedge.files.dicom.series import holds_projections
from proxedge.files.images.opening import read_images
from proxedge.files.native.checksums import checked
from proxedge.files.native.models import bundled_names, read_model
from proxedge.files.native.results import Result, read_result
from proxedge.files.raw import hdf5
from proxedge.files.raw.ctpd import read_projections
from proxedge.files.raw.layouts import scans_in
from proxedge.files.raw.scans import UnnamedArrayError, read_scan
from proxedge.files.raw.unconverted import refuse_unconverted
from proxedge.files.volumes import Input
from proxedge.runtime.models.model import Model
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.listing import Listed, Listing, list_images
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.calibration.summary import describe_certificate
from proxedge.workflows.recipes import load_calibration, load_model, load_protocol, model_facts


def _protocol(protocol: Protocol) -> dict[str, Any]:
    tables = vars(protocol).items()
    return {"file": "protocol"} | {
        n: t.model_dump(mode="json", exclude_none=True) for n, t in tables
    }


def _result(result: Result) -> dict[str, Any]:
    shapes = {name: list(x.shape) for name, x in vars(result).items() if hasattr(x, "shape")}
    record = checked(result.record, vars(result)) if result.record else {"origin": "unverified"}
    return {"file": "result", "arrays": shapes, **record}


def _header(listed: Listed) -> dict[str, Any]:
    positions = listed.positions_mm
    return {
        "description": listed.description or None,
        "shape": list(listed.shape),
        "pixel_mm": listed.pixel_mm and [round(side, 6) for side in listed.pixel_mm],
        "positions_mm": positions and list(positions),
        "notes": dict(listed.notes),
    }


def _reasons(items: list[tuple[Input, str]]) -> dict[str, str]:
    return {str(item): reason for item, reason in items}


def _volumes(listing: Listing) -> dict[str, Any]:
    return {
        "file": "volumes",
        "volumes": {str(listed.item): _header(listed) for listed in listing.used},
        "passed_over": _reasons(listing.passed_over),
        "faulty": _reasons(listing.faulty),
    }


def _images(listed: Listed) -> dict[str, Any]:
    images = read_images(listed.item)
    return {
        "file": "images",
        **_header(listed),
        "shape": list(images.values.shape),
        "units": images.units,
        "range": [float(images.values.min()), float(images.values.max())],
        "has_labels": images.labels is not None,
    }


def _scans(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in hdf5.SUFFIXES and len(several := scans_in(path)) > 1:
        return {"file": "scans", "scans": {str(one): _scan(one.read()) for one in several}}
    return _scan(read_scan(path))


def _helix(scan: Scan) -> dict[str, Any]:
    if (helix := scan.helix) is None:
        return {}
    views, rows, detectors = scan.data.shape
    path: dict[str, Any] = {"source_z_mm": helix.source_z_mm[[0, -1]].round(3).tolist()}
    with suppress(ProxedgeError):  # a part of a scan has no more to show
        helix.check(views)
        path |= {"views_a_turn": helix.views_a_turn, "focal_spots": len(helix.spots)}
        path |= {"feed_mm": round(helix.feed_mm, 3), "states_photons": helix.photons is not None}
    return {scan.key: [rows, views, detectors], "helix": path}


def _scan(scan: Scan) -> dict[str, Any]:
    return {
        "file": "scan",
        scan.key: list(scan.data.shape),
        **_helix(scan),
        "origin": scan.origin,
        "has_truth": scan.truth is not None,
        "scanner": {**scan.defaults, **scan.scanner} if scan.helix else dict(scan.scanner),
        "image": dict(scan.image),
    }


def inspect(file: PathLike | Model | Protocol | Result | Calibration) -> dict[str, Any]:
    """Describe a model, protocol, scan, result or calibration, as a dict that is ready for JSON.

    A bundled model is given by its name. For a folder or file that holds several image volumes, the
    dict lists what the headers of each one say.
    """
    match file:
        case Model():
            return model_facts(file)
        case Protocol():
            return _protocol(file)
        case Result():
            return _result(file)
        case Calibration():
            return {"file": "calibration", **load_calibration(file).certificate}
    path = Path(file).expanduser()
    if str(file) in bundled_names():
        return model_facts(load_model(file))
    if not path.exists():
        raise ProxedgeError(
            f"{path} is not a file. Name one, or one of {', '.join(bundled_names())}."
        )
    refuse_unconverted(path)
    match kind_of(path):
        case "model":
            return model_facts(read_model(path))
        case "checkpoint":
            raise ProxedgeError(
                f"{path} is a checkpoint. Run `proxedge export`, and inspect the model."
            )
        case "protocol":
            return _protocol(load_protocol(path))
        case "calibration":
            return inspect(load_calibration(path))
        case "result":
            return _result(read_result(path))
        case "scan" | "array":
            with suppress(UnnamedArrayError):
                return _scans(path)
    listing = list_images(path)
    found = [item for item, _ in (*listing.faulty, *listing.passed_over)]
    if not listing.used and (raw := list(filter(holds_projections, found))):
        scans = {str(series): _scan(read_projections(series)) for series in raw}
        return {"file": "scans", "scans": scans} if len(raw) > 1 else scans[str(raw[0])]
    if len(listing.used) + len(listing.faulty) > 1:
        return _volumes(listing)
    if listing.faulty:
        raise ProxedgeError(listing.faulty[0][1])
    (only,) = listing.used
    return _images(only) | (
        {"passed_over": _reasons(listing.passed_over)} if listing.passed_over else {}
    )


def _lines(value: Any, indent: str) -> list[str]:
    lines = []
    for key, item in value.items():
        if isinstance(item, list) and item and isinstance(item[0], dict):
            item = item[0] if len(item) == 1 else {"count": len(item), "first": item[0]}
        if isinstance(item, dict):
            lines += [f"{indent}{key}:", *_lines(item, indent + "  ")] if item else []
        elif isinstance(item, list) and (key.endswith("subjects") or len(item) > 6):
            ends = (
                f" from {item[0]:g} to {item[-1]:g}" if item and isinstance(item[0], float) else ""
            )
            lines.append(f"{indent}{key}: {len(item)}{ends}")
        elif item is not None:
            lines.append(f"{indent}{key}: {f'{item:.6g}' if isinstance(item, float) else item}")
    return lines


def _describe_model(report: dict[str, Any]) -> str:
    """Its facts, then its checks with the proofs apart from the probes, then what they allow."""
    facts = {key: item for key, item in report.items() if key not in ("checks", "unproven")}
    for by, heading in (
        ("proof", "proofs (for all inputs)"),
        ("probe", "probes (on some inputs)"),
    ):
        facts[heading] = {
            name: f"{'holds' if check['holds'] else 'FAILS'}: {check['detail']}"
            for name, check in report["checks"].items()
            if check["by"] == by
        }
    if report["kind"] != "lpn":
        verdict = "The convergence theorem covers no run: this is not a proximal operator."
    elif report["unproven"]:
        verdict = (
            "The convergence theorem covers no run: it is not proved that "
            f"{', nor that '.join(report['unproven'])}."
        )
    else:
        verdict = "Every condition is proved. PGD and ADMM are covered at their default steps."
    return "\n".join(_lines(facts | {"convergence theorem": verdict}, ""))


def describe_file(report: dict[str, Any]) -> str:
    if report["file"] == "calibration":
        return describe_certificate(report)
    if report["file"] == "model":
        return _describe_model(report)
    if "theorem" in report:  # so that `covered` is said of the calibration alone
        report = report | {"theorem": report["theorem"]["reason"]}
    return "\n".join(_lines(report, ""))
