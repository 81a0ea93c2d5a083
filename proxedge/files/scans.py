"""Scan files in the native format."""

from pathlib import Path
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.files.images import UNITS_OF_KEY
from proxedge.files.npz import array_names, as_json, as_text, open_stack, read_npz, write_npz
from proxedge.runtime.scan import Scan

FORMAT = 1
_DATA_KEYS = ("sinogram", "kspace", "measurements")


def read_scan(path: Path) -> Scan:
    """Open a scan. An image file counts as the measurements of a scanner that degrades images."""
    names = array_names(path)
    keys = [key for key in _DATA_KEYS if key in names] or [k for k in UNITS_OF_KEY if k in names]
    if len(keys) != 1 or "record" in names:
        raise ProxedgeError(
            f"{path} is not a scan: it holds {', '.join(names) or 'nothing'}. Save the data under "
            "one of the names 'sinogram', 'kspace' and 'measurements'."
        )
    (key,) = keys
    small = read_npz(path, ["angles_deg", "pixel_mm", "subject", "scan"])
    about: dict[str, Any] = {}
    if "scan" in small:
        about = as_json(small["scan"], "scan", path, newest=FORMAT)
    scanner, image = about.get("scanner", {}), about.get("image", {})
    if "angles_deg" in small:
        if small["angles_deg"].dtype.kind not in "iuf":
            raise ProxedgeError(f"'angles_deg' in {path} is not numbers. Save it as numbers.")
        scanner["angles_deg"] = small["angles_deg"].ravel().tolist()
    subject = as_text(small["subject"], "subject", path) if "subject" in small else None
    if key in UNITS_OF_KEY:
        image["units"], subject = UNITS_OF_KEY[key], subject or path.stem
    data = open_stack(path, key)
    carried = {name: open_stack(path, name) for name in ("truth", "labels") if name in names}
    for name, stack in carried.items():
        if len(stack) != len(data):
            raise ProxedgeError(
                f"{path} has {len(data)} slice(s) of '{key}' and {len(stack)} of '{name}'. Save "
                "one of each for every slice."
            )
    if "truth" in carried:
        image.setdefault("size", carried["truth"].shape[-2:])
    return Scan(
        data,
        key if key in _DATA_KEYS else "measurements",
        scanner,
        image,
        carried.get("truth"),
        carried.get("labels"),
        subject or None,
        "simulated" if about.get("origin") == "simulated" else "measured",
    )


def write_scan(path: Path, scan: Scan) -> None:
    scanner = dict(scan.scanner)
    arrays = {
        scan.key: scan.data,
        "angles_deg": scanner.pop("angles_deg", None),
        "truth": scan.truth,
        "labels": scan.labels,
        "subject": scan.subject,
        "scan": {"format": FORMAT, "origin": scan.origin, "scanner": scanner, "image": scan.image},
    }
    write_npz(path, arrays)
