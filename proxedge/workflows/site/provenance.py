"""Whether a model has met a subject before."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from proxedge.calib.risk.subjects import slice_digests
from proxedge.errors import ProxedgeError

if TYPE_CHECKING:
    from proxedge.runtime.models.model import Model


def seen_in(
    model: Model | None, subject: str | None, truth: Iterable[np.ndarray] | None
) -> str | None:
    """The set that held this subject: "training", "validation", "neither", or `None` if unknown.

    A subject is known by its name, or by a true slice that the model was trained on.
    """
    provenance = model.manifest.provenance if model else {}
    runs = [run["data"] for run in (provenance, *provenance.get("earlier", ())) if "data" in run]

    def listed(key: str) -> set[str]:
        return {name for run in runs for name in run.get(key, ())}

    if not (names := listed("training_subjects")):
        return None
    slices = listed("training_slices")
    digests = slice_digests(truth) if slices and truth is not None else ()
    if subject in names or any(f"{digest:016x}" in slices for digest in digests):
        return "training"
    return "validation" if subject in listed("validation_subjects") else "neither"


def refuse_trained_on(seen: Mapping[str, str | None]) -> None:
    """`seen` has what `seen_in` says of each file."""
    if trained := [name for name, where in seen.items() if where == "training"]:
        others = f", like {len(trained) - 1} other file(s)" if len(trained) > 1 else ""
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
