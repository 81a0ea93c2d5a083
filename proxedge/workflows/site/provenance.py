"""Whether a model or a calibration has met a subject before."""

import hashlib
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from proxedge.calib import Calibration
from proxedge.calib.risk.subjects import slice_digests
from proxedge.errors import ProxedgeError
from proxedge.files.subjects import is_pseudonym, pseudonym
from proxedge.runtime.models.model import Model


def subject_digests(subject: str | None) -> list[int]:
    """By which a calibration knows a DICOM patient again. It is a hash of a keyed hash.

    Other subjects are named after their files, and such names are used again for other people.
    """
    if not subject or not is_pseudonym(subject):
        return []
    return [int.from_bytes(hashlib.sha256(subject.encode()).digest()[:8])]


def is_calibration_subject(
    calibration: Calibration, subject: str | None, images: Iterable[np.ndarray] | None
) -> bool:
    digests = [*subject_digests(subject), *slice_digests(() if images is None else images)]
    return not calibration.seen.isdisjoint(digests)


def seen_in(
    models: Sequence[Model], subject: str | None, truth: Iterable[np.ndarray] | None
) -> str | None:
    return seen_by(models, subject, slice_digests(truth) if models and truth is not None else ())


def seen_by(models: Iterable[Model], subject: str | None, digests: Iterable[int]) -> str | None:
    """The set that held this subject: "training", "validation", "neither", or `None` if unknown.

    A subject is known by its name, or by a true slice that the model was trained on.
    """
    latest = [model.manifest.provenance for model in models]
    runs = [run["data"] for x in latest for run in (x, *x.get("earlier", ())) if "data" in run]

    def listed(key: str) -> set[str]:
        return {name for run in runs for name in run.get(key, ())}

    if not (names := listed("training_subjects")):
        return None
    slices, known_as = listed("training_slices"), {subject}
    if subject and any(map(is_pseudonym, names)):
        known_as.add(pseudonym(subject))
    if known_as & names or any(f"{digest:016x}" in slices for digest in digests):
        return "training"
    return "validation" if known_as & listed("validation_subjects") else "neither"


def refuse_trained_on(seen: Mapping[str, str | None]) -> None:
    """`seen` has what `seen_in` says of each file."""
    if trained := [name for name, where in seen.items() if where == "training"]:
        others = f", like {', '.join(trained[1:200])}" if len(trained) > 1 else ""
        raise ProxedgeError(
            f"{trained[0]} shows a subject that the model was trained on{others}. The intervals "
            "would be too short for anyone new. Leave such subjects out, or rename one who only "
            "shares a name with them."
        )


def warn_of_validation(seen: Mapping[str, str | None]) -> None:
    if count := list(seen.values()).count("validation"):
        warnings.warn(
            f"{count} file(s) show subjects that the model was validated on. If they guided any "
            "choice of model or setting, the guarantee does not hold: leave them out.",
            stacklevel=2,
        )
