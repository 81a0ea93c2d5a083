"""A result or a calibration as one self-contained web page."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from proxedge.calib.measures.promises import name_of
from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.files.native.calibrations import read_calibration
from proxedge.files.native.npz import array_names
from proxedge.files.native.results import scans_in
from proxedge.version import __version__
from proxedge.workflows.intervals import dotted
from proxedge.workflows.report.result import result_page

_ASSETS = files("proxedge.workflows.report") / "assets"
_SCRIPTS = {
    "result": ("charts", "volume", "viewer", "pointer", "result"),
    "calibration": ("charts", "calibration"),
    "quality": ("charts", "quality"),
}


def write_page(
    file: Path,
    out: Path,
    scan: Path | None = None,
    slices: Sequence[int] | None = None,
    title: str | None = None,
) -> None:
    if "certificate" not in array_names(file):
        kind, content = "result", result_page(file, scan, slices)
    elif scan is None and slices is None:
        kind, content = "calibration", _calibration_page(file)
    else:
        raise ProxedgeError(
            f"{file} is a calibration, which has no scan or slices. Leave out --scan and --slices."
        )
    written = _moment(datetime.fromtimestamp(file.stat().st_mtime))
    about = {"title": title or content["title"], "written": written, "scan_id": scan_of_page(file)}
    write_rendered(kind, content | about, out)


def write_rendered(kind: str, content: dict[str, Any], out: Path) -> None:
    """`content` fills the template of that `kind`. Its `facts` are nested settings."""
    facts = {key: _short(value) for key, value in dotted(content["facts"])}
    page = _rendered(kind, content | {"facts": facts, "today": _moment(datetime.now())})
    with atomic_write(out) as stream:
        stream.write(page.encode(errors="replace"))


def scan_of_page(file: Path) -> str | None:
    """Which scan a result's page is of. A calibration's is of none."""
    return None if "certificate" in array_names(file) else scans_in(file)[0]


def _calibration_page(file: Path) -> dict[str, Any]:
    certificate = read_calibration(file).certificate
    unit = "HU" if certificate["units"] == "HU" else ""
    data = {key: certificate.get(key) for key in ("epsilon", "losses", "curve")}
    data |= {"unit": unit, "shift_unit": "" if certificate.get("shift") == "scale" else unit}
    facts = {"fingerprint": certificate["fingerprint"], **(certificate["protocol"] or {})}
    title = f"Calibration {certificate['id'][:8]}"
    return {"title": title, "c": certificate, "data": data, "facts": facts}


def _moment(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def _short(value: Any) -> str:
    if isinstance(value, list) and len(value) > 6:
        return f"{value[0]!s:.30}, …, {value[-1]!s:.30} ({len(value)} values)"
    return f"{value:.6g}" if isinstance(value, float) else f"{value!s:.300}"


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.3g}%"


def _amount(value: float | None, unit: str) -> str:
    if value is None:
        return "–"
    digits = f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    return f"{digits} {unit}".strip().replace("-", "−")


def _rendered(kind: str, content: dict[str, Any]) -> str:
    import jinja2

    def asset(name: str) -> str:
        return (_ASSETS / name).read_text("utf-8")

    pages = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"percent": _percent, "amount": _amount, "name_of": name_of}
    script = "".join(asset(f"{name}.js") for name in _SCRIPTS[kind])
    return pages.get_template(f"{kind}.html").render(
        content,
        version=__version__,
        style=asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
