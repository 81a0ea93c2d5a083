"""A certificate as plain text."""

import textwrap
from typing import Any

from proxedge.calib.measures.promises import name_of
from proxedge.calib.regions import REGIONS
from proxedge.workflows.site.forecast import describe_forecast
from proxedge.workflows.site.match_text import describe_match


def describe_certificate(certificate: dict[str, Any]) -> str:
    """What `calibrate` returns, as plain text."""
    if "statement" not in certificate:
        return describe_forecast(certificate)
    units = " HU" if certificate["units"] == "HU" else ""
    lambdas = sorted({f"{pick(certificate['lambdas']):.4g}" for pick in (min, max)}, key=float)
    is_added = certificate["shift"] == "add"
    effect = f"{units} added at each end" if is_added else " times the predicted error"
    split = "{subjects_opt} to fit the groups, {subjects_cal} to bound the risk; "
    split = split if certificate["subjects_opt"] else ""
    has_dose = "dose" in (certificate.get("protocol") or {}).get("scanner", {})
    afterwards = ", with the dose lowered afterwards" if has_dose else ", undersampled afterwards"
    afterwards = afterwards if certificate.get("undersampled") else ""
    afterwards += ", by matched simulation" if "match" in certificate else ""
    checked = certificate.get("training_checked")
    method = "{method}, {groups} group(s) by {grouping}" if certificate["grouping"] else "rcps"
    if certificate["method"] != "rcps" and not certificate["grouping"]:
        method += " (too few subjects to fit groups)"
    rows = {
        "Method": method + ", {bound} bound",
        "Subjects": "{subjects} (" + split + "{slices} slices)",
        "Lambda": " to ".join(lambdas) + effect,
        "Origin": "{origin}" + afterwards,
        "Training": "no subject is in the training set" if checked else "overlap not checked",
        "Protocol": (certificate["fingerprint"] or "unverified")[:16],
        "Id": "{id}",
    }
    figures = {REGIONS[certificate["region"]]: certificate, **tissue_rows(certificate)}
    figures |= {name_of(promise): promise for promise in certificate.get("measures", ())}
    width = max(30, *map(len, figures))
    return "\n".join(
        [
            textwrap.fill(certificate["statement"], 88),
            "",
            *(f"{label:<11}{text.format_map(certificate)}" for label, text in rows.items()),
            "",
            f"{'Among the bounding subjects':<{width}}{'miss rate':>10}{'mean length':>14}",
            *(
                f"{name:<{width}}{row['miss_rate']:>10.1%}{_length(name, row, units):>14}"
                for name, row in figures.items()
            ),
            "",
            *([describe_match(certificate["match"]), ""] if "match" in certificate else []),
            "Assumptions:",
            *(
                textwrap.fill(assumption, 88, initial_indent="- ", subsequent_indent="  ")
                for assumption in certificate["assumptions"]
            ),
        ]
    )


def tissue_rows(report: dict[str, Any]) -> dict[str, Any]:
    """A certificate's or an audit's, by their labels in a table."""
    rows = report["tissues"].items()
    return {f"  {name}{' (promised)' if row['certified'] else ''}": row for name, row in rows}


def _length(name: str, row: dict[str, Any], units: str) -> str:
    if (length := row["mean_length"]) is None:
        return ""
    return f"{length:.1%}" if name.startswith("share") else f"{length:.4g}{units}"
