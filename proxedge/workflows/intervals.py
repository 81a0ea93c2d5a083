"""Results as `calib` takes them: their raw intervals, and what made those."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.calib import Case, calibrated_quantiles
from proxedge.errors import ProxedgeError
from proxedge.files.layers import pixel_of
from proxedge.files.native.results import RECORD_FORMAT, Result, read_result
from proxedge.runtime.records import Record, Status
from proxedge.workflows.batch.progress import progress

_ALPHA = 0.1
"""The level of the raw intervals taken from another program's samples."""


def record_of(result: Result) -> Record:
    """The result's record. For another program's, what can be told from its arrays."""
    record: Record = result.record or {"format": RECORD_FORMAT}
    if record.get("fingerprint") or record.get("origin") == "unverified":
        return record
    protocol: dict[str, Any] = {"intervals": "lower and upper"}
    if result.lower is None and result.upper is None and result.samples is not None:
        count = result.samples.shape[1]
        protocol = {"intervals": "samples", "samples": count, "alpha": _alpha(count)}
    elif result.lower is None and result.upper is None:
        protocol = {"intervals": "none"}
    return {**record, "origin": "unverified", "fingerprint": None, "protocol": protocol}


def _alpha(samples: int) -> float:
    """Samples too few for the usual level give their whole range."""
    return max(_ALPHA, 2 / (samples + 1))


def raw_case(result: Result, name: str, subject: str | None = None) -> Case:
    """The intervals as they were before any calibration."""
    record = record_of(result)
    try:
        lower, upper = _raw_ends(result, certified="calibration" in record)
        image = _image(result, record)
        residual = [entry.get("data_residual") for entry in record.get("slices", ())]
        known = len(residual) == len(lower) and None not in residual
        return Case(
            lower,
            upper,
            result.truth,
            image,
            result.region,
            subject,
            result.labels,
            np.array(residual) if known else None,
            direct=None if result.misfit is None else result.direct,
            misfit=result.misfit,
            pixel_mm=pixel_of(lower.shape, record, result.source or {}),
            lesions=record.get("notes", {}).get("lesions"),
            only_tissue=record.get("notes", {}).get("only_tissue"),
        )
    except ProxedgeError as error:
        raise ProxedgeError(f"{name}: {error}") from error


def slice_case(arrays: Mapping[str, np.ndarray], entry: Status) -> Case:
    """As `raw_case`, for one slice as it is made. With no intervals, both ends are its image."""
    batch = {name: x[None] for name, x in arrays.items()}
    image, residual = batch["image"], entry.get("data_residual")
    return Case(
        batch.get("raw_lower", batch.get("lower", image)),
        batch.get("raw_upper", batch.get("upper", image)),
        image=image,
        residual=None if residual is None else np.array([residual]),
        direct=batch.get("direct") if "misfit" in batch else None,
        misfit=batch.get("misfit"),
    )


def _image(result: Result, record: Record) -> np.ndarray | None:
    """Another program's own image is optional, so the rule must not come to depend on it."""
    if record.get("fingerprint"):
        return result.image
    if (record.get("protocol") or {}).get("intervals") != "samples":
        return None
    if result.samples is None:
        raise ProxedgeError("it has lost its 'samples'. Use the result that still has them.")
    return result.samples.mean(axis=1, dtype=float)


def _raw_ends(result: Result, *, certified: bool) -> tuple[np.ndarray, np.ndarray]:
    if result.raw_lower is not None and result.raw_upper is not None:
        return result.raw_lower, result.raw_upper
    if certified:
        raise ProxedgeError(
            "it is already certified, and has lost 'raw_lower' and 'raw_upper'. Use the result "
            "from before the calibration was applied."
        )
    if result.lower is not None and result.upper is not None:
        return result.lower, result.upper
    if result.lower is not None or result.upper is not None:
        raise ProxedgeError("it has only one of 'lower' and 'upper'. Save both.")
    if result.image is not None and (result.samples is None or result.samples.shape[1] == 1):
        return result.image, result.image
    if result.samples is None:
        raise ProxedgeError(
            "it has no 'image', 'lower' and 'upper', or 'samples'. Save one of them."
        )
    if (count := result.samples.shape[1]) < 2:
        raise ProxedgeError(
            "it has one sample a slice. Save several, as [slices, samples, rows, columns]."
        )
    return calibrated_quantiles(result.samples.swapaxes(0, 1), _alpha(count))


def require_same_protocol(
    expected: Mapping[str, Any], source: str, record: Record, name: str, remedy: str
) -> None:
    """Refuse a `record` whose protocol is not that of `expected`, a record or a certificate."""
    ours, theirs = expected.get("fingerprint"), record.get("fingerprint")
    if bool(ours) != bool(theirs):
        known, unknown = (source, name) if ours else (name, source)
        raise ProxedgeError(
            f"{known} names its protocol, but {unknown} comes from another program and does not, "
            f"so they cannot be matched. {remedy}"
        )
    old, new = (dict(dotted(each.get("protocol") or {})) for each in (expected, record))
    if ours == theirs and (ours or not old or old == new):
        return
    differences = [
        f"{key} is {_brief(new.get(key))}, not {_brief(old.get(key))}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ] or [f"the fingerprint is {_brief(theirs)}, not {_brief(ours)}"]
    raise ProxedgeError(
        f"{name} has another protocol or model than {source}: {'; '.join(differences)}. {remedy}"
    )


def dotted(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings that are set, each under a name such as `scanner.views`."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, list(value) if isinstance(value, tuple) else value


def _brief(value: Any) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) <= 40 else text[:37] + "..."


@dataclass(frozen=True)
class _OnDemand(Sequence[Case]):
    size: int
    load: Callable[[int], Case]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self.load(index)


@contextmanager
def cases_with_truth(
    files: Sequence[Path],
    subjects: Sequence[str],
    region: str,
    check: Callable[[Result, Case, str], None],
    label: str,
    readings: int,
) -> Iterator[Sequence[Case]]:
    """The files as cases that load on demand, with progress. `check` sees each one first."""

    def load(index: int) -> Case:
        name, result = str(files[index]), read_result(files[index])
        case = raw_case(result, name, subjects[index])
        check(result, case, name)
        if case.truth is None:
            raise ProxedgeError(
                f"{name} has no 'truth' to count misses against. Reconstruct scans that carry "
                "one, as those of `proxedge simulate` do."
            )
        if region == "mask" and case.region is None:
            raise ProxedgeError(f"{name} has no 'region' mask. Save one with every result.")
        bar.update()
        return case

    with progress(None, label, "reads", total=readings * len(files)) as bar:
        yield _OnDemand(len(files), load)
