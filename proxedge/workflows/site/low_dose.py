"""Who fits the added noise, who tests it, and who is calibrated on.

Nothing may be learnt from the subjects of the bound, nor from those that test the fit. So the
archive gives up a few patients, and the low-dose patients are halved. Nobody is in two groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.runtime.ct.images.scanner import CtImage
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.site.archive import Archive, Entry, read_archive
from proxedge.workflows.site.drawing import by_subject, rng_for
from proxedge.workflows.site.pairs import files_of

LEAST_IN_A_GROUP = 8
_MOST_TUNING = 24
_TUNING_SHARE = 0.2


@dataclass(frozen=True)
class Groups:
    calibrating: Archive
    tuning: list[Entry]
    """Of the archive. Noise is added to them until they look like those of `fitting`."""
    fitting: list[Entry]
    testing: list[Entry]
    """The two halves of the low-dose patients."""


def grouped(
    archive: Archive,
    low_dose: Sequence[Path],
    protocol: Protocol,
    series: str | None,
    work: Path,
    seed: int,
    *,
    unnamed: bool,
) -> Groups:
    """The low-dose folder may lie within the archive."""
    if not isinstance(protocol.scanner, CtImage) or protocol.joins_slices:
        raise ProxedgeError(
            '--match fits the noise of single CT slices. Use kind = "ct-image" without planes = 3, '
            "or leave --match out."
        )
    try:
        low = read_archive(low_dose, protocol, series, work, unnamed=unnamed)
    except ProxedgeError as error:
        raise ProxedgeError(f"Under --match: {error}") from None
    if scan := next((x.item for x in (*archive.entries, *low.entries) if x.is_scan), None):
        raise ProxedgeError(
            f"--match compares series of images, and {scan} is a scan file. Give DICOM series."
        )
    low_files = {files_of(entry) for entry in low.entries}
    routine = [entry for entry in archive.entries if files_of(entry) not in low_files]
    patients = {entry.subject for entry in routine}
    others = [entry for entry in low.entries if entry.subject not in patients]
    count = len(by_subject(others))
    if count < 2 * LEAST_IN_A_GROUP or len(patients) < 2 * LEAST_IN_A_GROUP:
        raise ProxedgeError(
            f"--match takes routine series of at least {2 * LEAST_IN_A_GROUP} patients, and "
            f"low-dose series of as many others. There are {len(patients)} and {count}. Add "
            "patients, ideally to 50 or more of each kind. For patients who were scanned at both "
            "doses, use --truth."
        )
    spared = min(max(round(_TUNING_SHARE * len(patients)), LEAST_IN_A_GROUP), _MOST_TUNING)
    tuning, calibrating = _split(routine, spared, seed)
    passed_over = [
        *dict.fromkeys([*archive.passed_over, *low.passed_over]),
        *(
            (x.item, "its patient is in the archive too")
            for x in low.entries
            if x.subject in patients
        ),
        *((x.item, "it tunes the added noise, so it is not calibrated on") for x in tuning),
    ]
    kept = replace(archive, entries=calibrating, passed_over=passed_over)
    return Groups(kept, tuning, *_split(others, count // 2, seed))


def _split(entries: list[Entry], count: int, seed: int) -> tuple[list[Entry], list[Entry]]:
    """The entries of so many patients, drawn at random, and the others."""
    drawn = set(
        sorted(by_subject(entries), key=lambda x: rng_for(seed, f"match {x}").random())[:count]
    )
    return [x for x in entries if x.subject in drawn], [
        x for x in entries if x.subject not in drawn
    ]
