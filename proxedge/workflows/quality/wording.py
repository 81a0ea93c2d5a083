"""A report in words and rows, which the terminal and the page share."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

from proxedge.workflows.quality.phantom import EDGES, INSERTS_HU

Report: TypeAlias = Mapping[str, Any]

_SIGNIFICANT = 2  # standard errors
_NEGLIGIBLE = 0.05
_ROWS: dict[str, dict[str, tuple[str, ...]]] = {
    "CT numbers (HU)": {
        "Centre": ("centre_hu",),
        "Furthest edge from centre": ("uniformity_hu",),
        **{
            f"{name.capitalize()}, {hu:+} HU": ("inserts_hu", name)
            for name, hu in INSERTS_HU.items()
        },
    },
    "Noise": {
        "Standard deviation (HU)": ("noise_hu",),
        "Peak frequency (per mm)": ("nps", "peak_per_mm"),
        "Mean frequency (per mm)": ("nps", "mean_per_mm"),
    },
    "Resolution (per mm)": {
        f"TTF50 at {INSERTS_HU[name]} HU": ("ttf", name, "f50_per_mm") for name in EDGES
    },
    "The lesion": {
        "Share of its contrast kept": ("contrast_kept",),
        "d′, non-prewhitening": ("d_npw",),
        "d′, channelised Hotelling": ("d_hotelling",),
    },
}


def with_error(measure: Mapping[str, Any], most_decimals: int = 3) -> str:
    """To the first digit of its error, which is never shown as 0.

    >>> with_error({"value": -6.3172, "error": 0.23})
    '−6.3 ± 0.2'
    """
    value, error = measure["value"], measure["error"]
    if value is None:
        return "–"
    decimals = -math.floor(math.log10(float(f"{error:.0e}"))) if error else most_decimals
    decimals = min(max(decimals, 0), most_decimals)
    text = f"{value:z.{decimals}f}".replace("-", "−")
    return text if error is None else f"{text} ± {max(error, 10**-decimals):.{decimals}f}"


def table(report: Report) -> dict[str, dict[str, list[str]]]:
    """The rows under each heading, with a cell for each column."""
    columns = report["columns"]

    def cells(keys: tuple[str, ...]) -> list[str]:
        decimals = 1 if keys[0].endswith("_hu") else 3
        return [with_error(reduce(getitem, keys, column), decimals) for column in columns]

    groups = {
        heading: {
            label.replace(" -", " −"): cells(keys)
            for label, keys in rows.items()
            if keys[0] in columns[0]
        }
        for heading, rows in _ROWS.items()
    }
    return {heading: rows for heading, rows in groups.items() if rows}


def summary(report: Report) -> list[str]:
    """What was scanned."""
    if phantom := report.get("phantom"):
        return [
            "A simulated water phantom of {width_mm:g} × {height_mm:g} mm, in pixels of "
            "{pixel_mm:.3g} mm, was scanned {repeats} times at {dose:g} of the routine dose. That "
            "gave {lesions} lesions of {lesion_mm:g} mm and {lesion_hu} HU.".format_map(
                phantom
            ).replace(" -", " −")
        ]
    return [_series_summary(series) for series in report["series"]]


def _series_summary(series: Report) -> str:
    stated = series["acquisition"]
    forms = {"kv": "{} kV", "exposure_mas": "{:g} mAs", "thickness_mm": "{} mm", "kernel": "{}"}
    settings = ", ".join(form.format(stated[key]) for key, form in forms.items() if key in stated)
    return (
        f"{series['name']}{f' ({settings})' if settings else ''} shows a uniform phantom of "
        f"{series['diameter_mm']:.3g} mm, in pixels of {series['pixel_mm']:.3g} mm. It was "
        f"measured in {len(series['slices_used'])} of its {series['slices']} slices."
    )


def findings(ratios: Report) -> Iterator[str]:
    """How the protocol compares with `direct`."""
    for key, dose in (("same_dose", "the same dose"), ("routine_dose", "the routine dose")):
        if ratio := ratios.get(key):
            yield (
                f"A Hotelling observer finds the lesion {_verdict(ratio['d_hotelling'])} in the "
                f"direct image at {dose}: its d′ is {with_error(ratio['d_hotelling'], 2)} times "
                f"the direct image's. The noise is {with_error(ratio['noise_hu'], 2)} times as "
                "strong."
            )


def _verdict(ratio: Mapping[str, Any]) -> str:
    gain = (ratio["value"] or 0) - 1
    if abs(gain) <= max(_SIGNIFICANT * (ratio["error"] or 0), _NEGLIGIBLE):
        return "about as well as"
    return "better than" if gain > 0 else "less well than"


def describe_quality(report: Report) -> str:
    rows = [["", *(column["name"] for column in report["columns"])]]
    for heading, group in table(report).items():
        rows += [[heading, *[""] * len(report["columns"])]]
        rows += [[f"  {label}", *cells] for label, cells in group.items()]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["   ".join([x[0].ljust(first), *map(str.rjust, x[1:], widths)]).rstrip() for x in rows]

    def filled(sentences: list[str]) -> str:
        return "\n".join(textwrap.fill(sentence, 100) for sentence in sentences)

    notes = ["Each ± is one standard error.", *report["notes"]]
    parts = [filled(summary(report)), "\n".join(lines), filled(report["findings"]), filled(notes)]
    return "\n\n".join(filter(None, parts))
