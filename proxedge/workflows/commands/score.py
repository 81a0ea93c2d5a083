"""`proxedge score`: how near results are to their truth."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from proxedge.calib import Case
from proxedge.calib.regions import body_mask, tissue_masks
from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result, read_result
from proxedge.runtime.units import HU
from proxedge.workflows.batch.paths import input_files
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.results import Results, as_files

_WHOLE = "image"
_OF_EACH_SCAN = (
    *("angles_deg", "detectors", "detector_mm", "axis", "rows", "centre_row", "tilt_deg"),
    *("mask", "trajectory", "coils", "fit"),
)


class Scores(TypedDict):
    rmse: float
    psnr: float | None
    """In dB; `None` where there is no error."""
    ssim: float


class SubjectScores(Scores):
    subject: str
    slices: int
    peak: float
    tissues: dict[str, Scores]


class ScoreReport(Scores):
    """Its own scores are the whole image's, as means over subjects."""

    units: str | None
    tissues: dict[str, Scores]
    subjects: list[SubjectScores]


def ssim_map(image: np.ndarray, truth: np.ndarray, peak: float) -> np.ndarray:
    """Wang et al. (2004): a Gaussian window of 1.5 pixels, with K₁ = 0.01 and K₂ = 0.03."""
    from scipy.ndimage import gaussian_filter

    def local(x: np.ndarray) -> np.ndarray:
        return gaussian_filter(x, 1.5, truncate=3.5, axes=(-2, -1))

    a, b = local(image), local(truth)
    variances, covariance = local(image**2 + truth**2) - a**2 - b**2, local(image * truth) - a * b
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    return (2 * a * b + c1) * (2 * covariance + c2) / ((a**2 + b**2 + c1) * (variances + c2))


def _sums(result: Result, units: str | None, peak: float) -> Iterator[tuple[str, np.ndarray]]:
    """For each part of each slice: its pixels, their squared error, and their SSIM."""
    images, truths = np.asarray(result.image), np.asarray(result.truth)
    zero = HU.zero if units == "HU" else 0  # SSIM's brightness term needs air at 0
    for index, (image, truth) in enumerate(zip(images, truths, strict=True)):
        labels = None if result.labels is None else result.labels[index : index + 1]
        case = Case(truth[None], truth[None], truth[None], labels=labels)
        parts = {"body": body_mask(truth)} if units == "HU" else {}
        parts |= {name: mask[0] for name, mask in tissue_masks(case, "body", units).items()}
        image, truth = image.astype(float) - zero, truth.astype(float) - zero
        maps = np.stack([np.ones_like(image), (image - truth) ** 2, ssim_map(image, truth, peak)])
        yield _WHOLE, maps.reshape(3, -1).sum(1)
        for name, mask in parts.items():
            yield name, maps[:, np.broadcast_to(mask, image.shape)].sum(1)


def _scores(sums: np.ndarray, peak: float) -> Scores:
    rmse = float(np.sqrt(sums[1] / sums[0]))
    psnr = float(20 * np.log10(peak / rmse)) if rmse else None
    return {"rmse": rmse, "psnr": psnr, "ssim": float(sums[2] / sums[0])}


def _mean(rows: list[Scores]) -> Scores:
    psnrs = [row["psnr"] for row in rows if row["psnr"] is not None]
    return {
        "rmse": float(np.mean([row["rmse"] for row in rows])),
        "psnr": float(np.mean(psnrs)) if len(psnrs) == len(rows) else None,
        "ssim": float(np.mean([row["ssim"] for row in rows])),
    }


def _settings(result: Result) -> dict[str, Any]:
    """How it was made, but for what follows from the size of each subject's images."""
    record = result.record or {}
    protocol = record.get("protocol") or {}
    tables = {
        "method's": protocol.get("method", {}),
        "scanner's": protocol.get("scanner", {}),
        "simulation's": record.get("notes", {}).get("simulation", {}),
    }
    return {
        f"{name} {key}": value
        for name, table in tables.items()
        for key, value in table.items()
        if key not in _OF_EACH_SCAN
    }


def _refuse_mixing(first: Path, theirs: dict[str, Any], file: Path, ours: dict[str, Any]) -> None:
    for key in theirs | ours:
        if theirs.get(key) != ours.get(key):
            was, now = (f"{each.get(key, 'not stated')!s:.24}" for each in (theirs, ours))
            raise ProxedgeError(
                f"{first} and {file} were made in different ways (the {key} is {was} and {now}), "
                "so their mean would describe neither. Score each protocol's results on their own."
            )


def score(results: Results) -> ScoreReport:
    """Compare results with their truth, and return the RMSE, PSNR and SSIM.

    The figures are given for each subject and tissue, and as means. The PSNR's peak is 2000 for
    images in HU, and otherwise the range of the truth in the subject's first file. Results of
    different methods, models or doses are refused, since their mean would describe none of them.
    """
    sums: dict[str, dict[str, np.ndarray]] = defaultdict(lambda: defaultdict(lambda: np.zeros(3)))
    peaks: dict[str, float] = {}
    slices: dict[str, int] = defaultdict(int)
    all_units: list[str | None] = []
    made: dict[Path, dict[str, Any]] = {}
    with as_files(results) as paths:
        for file in progress(input_files(paths), "Scoring", "results"):
            result = read_result(file)
            if result.image is None or result.truth is None:
                raise ProxedgeError(
                    f"{file} needs both an 'image' and a 'truth' to be scored. Reconstruct scans "
                    "that carry a truth, as those of `proxedge simulate` do."
                )
            all_units.append(units := (result.record or {}).get("units"))
            if units != all_units[0]:
                raise ProxedgeError(f"{file} is in other units than the rest. Score it alone.")
            made[file] = _settings(result)
            _refuse_mixing(*next(iter(made.items())), file, made[file])
            name = result.subject or (str(file) if file.stem in sums else file.stem)
            own_peak = HU.span if units == "HU" else float(np.ptp(result.truth)) or 1.0
            slices[name] += len(result.image)
            for part, values in _sums(result, units, peaks.setdefault(name, own_peak)):
                sums[name][part] += values
    subjects: list[SubjectScores] = []
    for name, parts in sums.items():
        found = {part: _scores(x, peaks[name]) for part, x in parts.items() if x[0]}
        whole = found.pop(_WHOLE)
        subjects.append(
            {
                "subject": name,
                "slices": slices[name],
                "peak": peaks[name],
                **whole,
                "tissues": found,
            }
        )
    names = dict.fromkeys(name for row in subjects for name in row["tissues"])
    tissues = {n: _mean([x["tissues"][n] for x in subjects if n in x["tissues"]]) for n in names}
    return {"units": all_units[0], **_mean([*subjects]), "tissues": tissues, "subjects": subjects}


def describe_score(report: ScoreReport) -> str:
    def line(name: str, row: Scores) -> str:
        psnr = "exact" if row["psnr"] is None else f"{row['psnr']:.2f}"
        return f"{name:<32}{row['rmse']:>10.4g}{psnr:>11}{row['ssim']:>8.4f}"

    rmse = "RMSE (HU)" if report["units"] == "HU" else "RMSE"
    lines = [f"{'':<32}{rmse:>10}{'PSNR (dB)':>11}{'SSIM':>8}"]
    lines += [line(row["subject"], row) for row in report["subjects"]]
    lines += ["", line(f"Mean of {len(report['subjects'])} subject(s)", report)]
    return "\n".join(lines + [line(f"  {name}", row) for name, row in report["tissues"].items()])
