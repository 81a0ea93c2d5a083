"""Calibration files: the λ of each group, the rule that assigns groups, and the certificate."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.calib import Calibration
from proxedge.calib.groups import rule_from
from proxedge.errors import ProxedgeError
from proxedge.files.npz import array_names, as_json, as_text, read_npz, write_npz

CALIBRATION_FORMAT = 1
_KEYS = ("certificate", "rule", "lambdas", "seen")
_UNVERIFIED = {"origin": "unverified", "fingerprint": None, "protocol": None}


def write_calibration(path: str | os.PathLike[str], calibration: Calibration) -> Calibration:
    """Write it, and return it as stored: with the format and its id in the certificate."""
    certificate = {"format": CALIBRATION_FORMAT, **_UNVERIFIED, **calibration.certificate}
    rule = {"shift": "additive", "groups": calibration.rule.settings()}
    seen = np.array(sorted(calibration.seen), np.uint64)
    certificate["id"] = _identity(certificate, rule, calibration.lambdas, seen)
    arrays = certificate, rule, calibration.lambdas, seen
    write_npz(Path(path).expanduser(), dict(zip(_KEYS, arrays, strict=True)))
    return replace(calibration, certificate=certificate)


def read_calibration(path: str | os.PathLike[str]) -> Calibration:
    """Read a calibration, and check that it is as it was written."""
    path = Path(path).expanduser()
    stored = read_npz(path, _KEYS)
    if "certificate" not in stored:
        raise ProxedgeError(
            f"{path} is not a calibration: it holds {', '.join(array_names(path)) or 'nothing'}, "
            "but no 'certificate'. Make one with `proxedge calibrate`."
        )
    certificate = as_json(stored["certificate"], "certificate", path, newest=CALIBRATION_FORMAT)
    try:
        rule = json.loads(as_text(stored["rule"], "rule", path))
        lambdas, seen = stored["lambdas"].astype(np.float32), stored["seen"]
        if certificate["id"] != _identity(certificate, rule, lambdas, seen):
            raise ValueError("its content does not match its id")
    except (KeyError, TypeError, ValueError) as error:
        raise ProxedgeError(
            f"{path} is damaged or was edited, so its certificate does not hold. Calibrate again."
        ) from error
    try:
        if rule["shift"] != "additive":
            raise ValueError(f"unknown shift '{rule['shift']}'")
        groups = rule_from(rule["groups"])
    except (KeyError, TypeError, ValueError) as error:
        raise ProxedgeError(f"This release cannot apply {path}: {error}. Upgrade it.") from error
    return Calibration(groups, lambdas, certificate, frozenset(seen.tolist()))


def _identity(
    certificate: dict[str, Any], rule: dict[str, Any], lambdas: np.ndarray, seen: np.ndarray
) -> str:
    """A checksum of everything else in the file. It finds accidents, and is no signature."""
    rest = {key: value for key, value in certificate.items() if key != "id"}
    text = json.dumps([rest, rule, lambdas.tolist(), seen.tolist()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
