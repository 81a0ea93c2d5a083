"""`proxedge quality`: a CT protocol's acceptance test, on a simulated phantom or a site's own."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.files.replacing import digest_of, is_report, refuse_other_page, refuse_replacing
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.version import __version__
from proxedge.workflows.batch.inputs import open_scan, scan_inputs
from proxedge.workflows.batch.paths import PathLike, Paths, as_path
from proxedge.workflows.quality.measures import Column
from proxedge.workflows.quality.page import write_page
from proxedge.workflows.quality.series import measured_series
from proxedge.workflows.quality.simulated import Asked, simulated_test
from proxedge.workflows.quality.wording import findings
from proxedge.workflows.recipes import ProtocolLike, load_recipe

_MOST_SERIES = 4
_NOT_MEASURED = (
    "A uniform phantom has no edge and no lesion, so resolution (TTF), the CT numbers of other "
    "materials and detectability were not measured. Less noise does not show that lesions are "
    "easier to find. Run this without series to measure those on a simulated phantom."
)


def quality(
    series: Paths | None = None,
    *,
    protocol: ProtocolLike,
    out: PathLike | None = None,
    like: PathLike | None = None,
    dose: float | None = None,
    noise: float | None = None,
    repeats: int | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Measure a CT protocol's CT numbers, noise, resolution and detectability on a phantom.

    It returns them beside those of the direct reconstruction, as a dict that is ready for JSON.

    Args:
        series: Your own scans of a uniform phantom. Without any, a phantom is simulated.
        protocol: A TOML file, or a dict of its tables.
        out: An HTML report to write.
        like: A scan whose geometry and pixel size to use, where the protocol leaves them out.
        dose: The protocol's dose as a share of the routine dose.
        noise: The direct image's noise at the routine dose in HU, if the protocol states no noise.
        repeats: How many scans to simulate. More give smaller standard errors.
        overwrite: Replace an existing report even if it is of other scans.
    """
    recipe, page = load_recipe(protocol), None if out is None else _page_path(out)
    asked = Asked(dose, noise, repeats)
    _check(recipe, bool(series), like=like, **vars(asked))
    scans = _scans(series, recipe, _MOST_SERIES) if series else {}
    digests = "".join(digest_of(vars(scan)) for scan in scans.values())
    scan_id = hashlib.sha256(digests.encode()).hexdigest()[:32] if scans else None
    if page and not overwrite:
        refuse_other_page(page, scan_id)
    if scans:
        facts, columns = _measured(scans, recipe, device=device, seed=seed)
        resolved = recipe.resolved(next(iter(scans.values())))
    else:
        recipe = recipe if like is None else _like(like, recipe)
        facts, columns, resolved = simulated_test(recipe, asked, device=device, seed=seed)
    report = {
        "version": __version__,
        "protocol": resolved.described(),
        **facts,
        "findings": [*findings(facts.get("ratios", {}))],
        "columns": [column.described() for column in columns],
    }
    if page:
        write_page(report, columns, page, scan_id)
    return report


def _page_path(out: PathLike) -> Path:
    page = as_path(out, "output")
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise ProxedgeError(f"--out {page} is not a web page. Name a file, such as quality.html.")
    refuse_replacing(page, "report", is_report)
    return page


def _check(protocol: Protocol, has_series: bool, **simulation: Any) -> None:
    if not (kind := protocol.scanner.kind).startswith("ct-"):
        raise ProxedgeError(
            f"This is an acceptance test of CT, and the protocol's scanner is {kind}. For CT "
            'series, set kind = "ct-image". For other images, use `simulate` and `score`.'
        )
    if has_series and (given := [name for name, x in simulation.items() if x is not None]):
        raise ProxedgeError(
            f"--{given[0]} is for the simulated phantom. Leave out either that option or the "
            "series."
        )


def _scans(paths: Paths, protocol: Protocol, most: int) -> dict[str, Scan]:
    if len(items := scan_inputs(paths, protocol)) > most:
        raise ProxedgeError(
            f"The input holds {len(items)} scans. Name at most {most}, such as {items[0]}."
        )
    return {str(item): open_scan(item, protocol) for item in items}


def _like(path: PathLike, protocol: Protocol) -> Protocol:
    (scan,) = _scans(path, protocol, 1).values()
    return replace(protocol.resolved(scan), method=protocol.method)


def _measured(
    scans: dict[str, Scan], protocol: Protocol, **options: Any
) -> tuple[dict[str, Any], list[Column]]:
    """Series go by their numbers, since a file's name may be a patient's."""
    found = [
        measured_series(scan, source, f"Series {number}", protocol, **options)
        for number, (source, scan) in enumerate(scans.items(), 1)
    ]
    series, notes = [facts for facts, _ in found], [_NOT_MEASURED]
    if len(series) == 1:
        notes.append("To set it beside the routine dose, name a series at that dose too.")
    if any(len(each["slices_used"]) < 8 for each in series):
        notes.append("Standard errors from under 8 slices are rough, and one slice gives none.")
    return {"series": series, "notes": notes}, [x for _, columns in found for x in columns]
