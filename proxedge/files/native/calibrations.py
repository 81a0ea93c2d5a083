"""Calibration files: the λ of each group, the rule that assigns groups, and the certificate."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from proxedge.calib import Calibration
from proxedge.calib.certificate import Certificate
from proxedge.calib.rules.rule import Rule, RuleSettings
from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import array_names, as_json, as_text, read_npz, write_npz

CALIBRATION_FORMAT = 3
_ARRAYS = ("lambdas", "seen", "reference", "positions")


def as_stored(calibration: Calibration) -> Calibration:
    """With the format and its id in the certificate."""
    certificate: Certificate = {
        "origin": "unverified",
        "fingerprint": None,
        "protocol": None,
        **calibration.certificate,
        "format": CALIBRATION_FORMAT,
    }
    certificate["id"] = _identity(certificate, calibration.rule.settings(), _arrays(calibration))
    return replace(calibration, certificate=certificate)


def _arrays(calibration: Calibration) -> dict[str, np.ndarray]:
    seen = np.array(sorted(calibration.seen), np.uint64)
    values = calibration.lambdas, seen, calibration.reference, calibration.rule.positions
    return {name: x for name, x in zip(_ARRAYS, values, strict=True) if x is not None}


def write_calibration(path: str | os.PathLike[str], calibration: Calibration) -> Calibration:
    """Write it, and return it as stored."""
    stored = as_stored(calibration)
    texts = {"certificate": stored.certificate, "rule": stored.rule.settings()}
    write_npz(Path(path).expanduser(), {**texts, **_arrays(stored)})
    return stored


def read_calibration(path: str | os.PathLike[str]) -> Calibration:
    """Read a calibration, and check that it is as it was written."""
    path = Path(path).expanduser()
    stored = read_npz(path, ["certificate", "rule", *_ARRAYS])
    if "certificate" not in stored:
        raise ProxedgeError(
            f"{path} is not a calibration: it holds {', '.join(array_names(path)) or 'nothing'}, "
            "but no 'certificate'. Make one with `proxedge calibrate`."
        )
    certificate = as_json(stored["certificate"], "certificate", path, newest=CALIBRATION_FORMAT)
    try:
        settings = json.loads(as_text(stored["rule"], "rule", path))
        arrays = {name: stored[name] for name in _ARRAYS if name in stored}
        if certificate["id"] != _identity(certificate, settings, arrays):
            raise ValueError("its content does not match its id")
    except (KeyError, TypeError, ValueError) as error:
        raise ProxedgeError(
            f"{path} is damaged or was edited, so its certificate does not hold. Calibrate again."
        ) from error
    try:
        rule = Rule.from_settings(settings, arrays.get("positions"))
    except (KeyError, TypeError, ValueError) as error:
        raise ProxedgeError(
            f"This release cannot apply {path}: {error}. Upgrade proxedge."
        ) from error
    seen = frozenset(arrays["seen"].tolist())
    return Calibration(
        rule, arrays["lambdas"], cast(Certificate, certificate), seen, arrays["reference"]
    )


def _identity(
    certificate: Mapping[str, Any], rule: RuleSettings, arrays: dict[str, np.ndarray]
) -> str:
    """A checksum of everything else in the file. It finds accidents, and is no signature."""
    rest = {key: value for key, value in certificate.items() if key != "id"}
    kinds = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([rest, rule, kinds], sort_keys=True).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]
