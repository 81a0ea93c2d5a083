"""Why a calibration's promise does not cover a result, though its protocol is the right one."""

from typing import Any

from proxedge.calib.certificate import Certificate
from proxedge.runtime.records import Record

_NOISE_KEYS = {"noise_std", "photons", "dose", "kernel"}


def record_gap(certificate: Certificate, record: Record) -> str | None:
    return population_gap(certificate, record) or _subject_gap(record)


def population_gap(certificate: Certificate, record: Record) -> str | None:
    """Whether the scan was made in another way than the calibration's."""
    ours, theirs = certificate["origin"], record.get("origin", "unverified")
    if "unverified" in (ours, theirs):
        return (
            "The origin is unverified: the guarantee holds only if the result was made as the "
            "calibration's results were, which cannot be checked."
        )
    if ours != theirs:
        return f"The calibration was made on {ours} scans, so a {theirs} scan is not covered."
    if (physics := simulation_of(record)) is None:
        return None
    if differences := physics_differences(_calibrated_physics(certificate, physics), physics):
        return f"The scan was simulated otherwise than the calibration's: {differences}."
    return None


def simulation_of(record: Record) -> dict[str, Any] | None:
    """What made a simulated scan. One from release 0.1.0 does not say."""
    return record.get("notes", {}).get("simulation")


def physics_differences(expected: dict[str, Any], found: dict[str, Any]) -> str:
    """Scans that either `fit` would have given name none."""
    either = set() if "fit" in expected and "fit" in found else {"fit"}
    return "; ".join(
        f"{key} is {found.get(key, 'unset')}, not {expected.get(key, 'unset')}"
        + (f' (set fit = "{expected[key]}" under [image] to match)' if key == "fit" else "")
        for key in sorted((expected.keys() | found.keys()) - either)
        if expected.get(key) != found.get(key)
    )


def _calibrated_physics(certificate: Certificate, physics: dict[str, Any]) -> dict[str, Any]:
    """Where its scans did not say, they are taken to have been made by its protocol."""
    if stated := certificate.get("simulation"):
        return stated
    scanner = (certificate.get("protocol") or {}).get("scanner", {})
    keys = {*physics, "hardening", *_NOISE_KEYS} - {"kernel"}
    known = {key: value for key, value in scanner.items() if key in keys} | {"fit": "scale"}
    if known.keys() & _NOISE_KEYS:
        return known
    return known | {key: value for key, value in physics.items() if key in _NOISE_KEYS}


def _subject_gap(record: Record) -> str | None:
    if record.get("subject_seen_in") == "training":
        return "The model was trained on this subject, and the guarantee is about new ones."
    if record.get("subject_in_calibration"):
        return "The calibration was made on this subject, and the guarantee is about new ones."
    return None
