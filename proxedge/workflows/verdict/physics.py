"""Whether a scan was simulated with the physics that the calibration's scans were."""

from collections.abc import Mapping
from typing import Any

from proxedge.calib.certificate import Certificate
from proxedge.errors import ProxedgeError
from proxedge.runtime.records import Record

_NOISE_KEYS = {"noise_std", "photons", "dose", "kernel"}


def simulation_of(record: Record) -> dict[str, Any] | None:
    """What made a simulated scan. One from release 0.1.0 does not say."""
    return record.get("notes", {}).get("simulation")


def shared_physics(records: Mapping[str, Record]) -> dict[str, Any] | None:
    """That of a calibration's results, by their names. They must agree."""
    stated = {name: own for name, record in records.items() if (own := simulation_of(record))}
    first = min(stated, key=lambda name: "fit" not in stated[name], default="")
    for name, own in stated.items():
        if differences := _differences(stated[first], own):
            raise ProxedgeError(
                f"{name} was simulated differently from {first}: {differences}. Calibrate each "
                "kind on its own."
            )
    return stated.get(first)


def other_physics(certificate: Certificate, record: Record) -> str | None:
    if (physics := simulation_of(record)) is None:
        return None
    if differences := _differences(_calibrated_physics(certificate, physics), physics):
        return f"The scan was simulated differently from the calibration's scans: {differences}."
    return None


def _differences(expected: dict[str, Any], found: dict[str, Any]) -> str:
    """Scans that either `fit` would have given name none."""
    either = set() if "fit" in expected and "fit" in found else {"fit"}
    return "; ".join(
        f"{key} is {found.get(key, 'unset')}, not {expected.get(key, 'unset')}"
        + _remedy(key, expected)
        for key in sorted((expected.keys() | found.keys()) - either)
        if expected.get(key) != found.get(key)
    )


def _remedy(key: str, expected: dict[str, Any]) -> str:
    if key == "noise_model" and key not in expected:
        return ' (calibrate again, or simulate with noise_model = "patches" under [scanner])'
    return f' (set fit = "{expected[key]}" under [image] to match)' if key == "fit" else ""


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
