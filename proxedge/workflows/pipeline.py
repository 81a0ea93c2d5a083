"""One protocol, device, seed and calibration, kept ready for any number of scans."""

import threading
import typing
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxedge import calib
from proxedge.errors import ProxedgeError
from proxedge.files.native.checksums import with_checksum
from proxedge.files.native.npz import as_slices
from proxedge.files.native.results import RECORD_FORMAT, Result
from proxedge.files.raw.coils_or_slices import UNSAID, settled
from proxedge.runtime.denoising import Denoiser
from proxedge.runtime.earlier import SUPERSEDED
from proxedge.runtime.engine.choosing import choose_engine, try_device
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.estimates import Callback, Estimate, Request
from proxedge.runtime.geometry import Acquisition, Geometry
from proxedge.runtime.imaging.custom import Custom
from proxedge.runtime.linear.functions import as_operator
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruct import Reconstructor
from proxedge.runtime.records import Record, Status, corrections_of
from proxedge.runtime.scan import Block, Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.inputs import open_scan, scan_inputs
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.certify import check_protocol, warn_about
from proxedge.workflows.intervals import slice_case
from proxedge.workflows.recipes import (
    CalibrationLike,
    ModelLike,
    ProtocolLike,
    load_calibration,
    load_model,
    load_recipe,
)
from proxedge.workflows.scan_checks import check_adjacent, check_images
from proxedge.workflows.scan_digests import digests
from proxedge.workflows.site.provenance import is_calibration_subject, seen_in
from proxedge.workflows.verdict.judging import judge

_KEPT_GEOMETRIES = 3
_ARRAYS = ("image", "lower", "upper", "direct", "misfit", "samples")


class Reconstructing(typing.Protocol):
    """A `Reconstructor`, here or on a cluster."""

    @property
    def record(self) -> Record: ...

    def estimates(self, blocks: Iterable[Block], request: Request) -> Iterator[Estimate]: ...


class Pipeline:
    """Reconstructs any number of scans with one protocol.

    It loads and checks the model once, and keeps the set-up of the last few geometries.

    Args:
        protocol: A TOML file, or a dict of its tables.
        calibration: A calibration of this protocol, which gives the results guaranteed intervals.
        operator: For `kind = "custom"`, the map from the image to the data. It is an `Operator`, or
            else a dense matrix, sparse matrix or SciPy `LinearOperator` on the flattened image.
        device: "auto", "cpu", "cuda", "tensorrt" or "webgpu". "auto" takes a GPU if one works.
        seed: The same seed gives the same output.
    """

    def __init__(
        self,
        protocol: ProtocolLike,
        *,
        calibration: CalibrationLike | None = None,
        operator: Any = None,
        device: str | Engine = "auto",
        seed: int = 0,
    ) -> None:
        self._asked = self.protocol = _with_operator(load_recipe(protocol), operator)
        self.calibration = None if calibration is None else load_calibration(calibration)
        if self.calibration and (described := self.calibration.certificate.get("protocol")):
            self.protocol = self._asked.as_before(described)
        self._seed, self._cancelled = seed, threading.Event()
        self._ready: dict[Protocol, Reconstructing] = {}
        self._connect(device)

    def run(
        self,
        scan: PathLike | ArrayLike | Scan,
        *,
        keep_samples: bool = False,
        callback: Callback | None = None,
        start: ArrayLike | None = None,
        truth: ArrayLike | None = None,
        subject: str | None = None,
    ) -> Result:
        """The result of one scan: a file, a DICOM series' folder, or measurements in memory.

        Args:
            scan: An array is `[slices, ...]`, or one slice's alone. K-space of three axes is one
                slice's coils, unless the protocol has `coils = 1`.
            keep_samples: Keep every draw, as `result.samples[slices, samples, ...]`.
            callback: Called with a `Progress` after each step. It returns `True` to stop.
            start: The image to start from, in its own units, for every slice or for each.
            truth: The true images, for `calibrate`, `audit` and `score`.
            subject: Whose scan it is, since a calibration counts subjects.

        No calibration covers a run that was stopped, or given its start.
        """
        request = self.request(keep_samples=keep_samples, callback=callback)
        self.protocol.check_held(read := self._read(scan))
        acquisition, record = self.open(read)
        if start is not None:
            if not isinstance(self.protocol.method, Iterative):
                raise ProxedgeError(
                    "A direct method does not iterate, so it takes no starting image. Leave start "
                    "out."
                )
            acquisition = replace(acquisition, start=_images(start, "start", acquisition))
            record["origin"] = "unverified"
        arrays, entries = zip(*self.slices(acquisition, request), strict=True)
        stacks: dict[str, Any] = {name: np.stack([x[name] for x in arrays]) for name in arrays[0]}
        record = self.whole_record(record, list(entries), stacks)
        warn_about(record, "The result")
        opened = acquisition.scan
        known = opened.truth if truth is None else _images(truth, "truth", acquisition)
        return Result(
            **stacks,
            truth=None if known is None else np.asarray(known),
            labels=None if opened.labels is None else np.asarray(opened.labels),
            subject=subject or opened.subject,
            record=record,
            source=dict(opened.source or {}) or None,
        )

    def cancel(self) -> None:
        """From any thread, end the runs in progress with a `ProxedgeError`. Later ones go ahead."""
        running, self._cancelled = self._cancelled, threading.Event()
        running.set()

    # The steps of `run`, for the commands that write each slice as it comes.

    def request(self, **options: Any) -> Request:
        return replace(Request(self._seed, cancelled=self._cancelled), **options)

    def open(self, scan: Scan) -> tuple[Acquisition, Record]:
        """The scan, past every check that needs no reconstruction, and its record so far."""
        protocol, acquisition = self.protocol, self.protocol.open(scan)
        check_images(acquisition)
        if protocol.in_slabs:
            check_adjacent(acquisition)
        scanner = acquisition.geometry.scanner
        is_unnamed = isinstance(scanner, Custom) and scanner.identity is None
        # An image that is its own measurement may be one that a model or calibration has seen.
        images = scan.truth or (scan.data if scan.key == "measurements" else None)
        record: Record = {
            "format": RECORD_FORMAT,
            **self._reconstructor(acquisition.geometry).record,
            "origin": "unverified" if is_unnamed else scan.origin,
            "seed": self._seed,
            "notes": dict(acquisition.scan.notes),
            "subject_seen_in": seen_in(protocol.method.networks, scan.subject, images),
        }
        if scan.key != "sinogram" and "pixel_mm" in scan.image:  # no protocol resizes such data
            record["pixel_mm"] = scan.image["pixel_mm"]
        if scan.key == "sinogram" and not _has_length(protocol, scan):
            record["pixel_mm"] = None
        if calibration := self.calibration:
            check_protocol(calibration, record, "this reconstruction")
            is_known = is_calibration_subject(calibration, scan.subject, images)
            record["subject_in_calibration"] = is_known
            _warn_if_held_back(self._asked, protocol.on(acquisition.geometry), scan)
        record |= digests(scan, acquisition)
        return acquisition, record

    def slices(
        self, acquisition: Acquisition, request: Request, wanted: Collection[int] | None = None
    ) -> Iterator[tuple[dict[str, np.ndarray], Status]]:
        """Each slice's arrays, certified if there is a calibration, and its entry in the record."""
        wanted = set(range(acquisition.shape[0]) if wanted is None else wanted)
        blocks = (x for x in self.protocol.blocks(acquisition) if not wanted.isdisjoint(x.slices))
        for estimate in self._reconstructor(acquisition.geometry).estimates(blocks, request):
            if estimate.slice not in wanted:
                continue
            arrays = {name: x for name in _ARRAYS if (x := getattr(estimate, name)) is not None}
            if self.calibration:
                case = slice_case(arrays, estimate.record)
                (lower,), (upper,) = calib.apply(self.calibration, case)
                arrays |= {"lower": lower, "upper": upper}
                arrays |= {"raw_lower": case.lower[0], "raw_upper": case.upper[0]}
            yield arrays, estimate.record

    def whole_record(
        self, record: Record, entries: list[Status], stacks: Mapping[str, Any]
    ) -> Record:
        """With the slices' entries, the calibration's verdict, and the arrays' checksum."""
        record = {**record, "slices": entries, "checksum": ""}
        if corrected := corrections_of(record):
            record["notes"] = {**record["notes"], **corrected}
        if any(entry["stop"] == "stopped" for entry in entries):
            record["origin"] = "unverified"
        if self.calibration:
            names = ("image", "raw_lower", "raw_upper")
            slices = zip(*(stacks[name] for name in names), strict=True)
            cases = map(slice_case, (dict(zip(names, x, strict=True)) for x in slices), entries)
            record["calibration"] = judge(self.calibration, record, cases)
        return with_checksum(record, stacks)

    def check_device(self) -> None:
        """Refuse a device that no longer gives a known answer."""
        self._engine.release()
        try_device(self._engine.device, self._engine.precision)

    def _connect(self, device: str | Engine) -> None:
        self._engine = choose_engine(device, self.protocol.method.arithmetic)

    def _new_reconstructor(self, geometry: Geometry) -> Reconstructing:
        return Reconstructor(self.protocol, geometry, self._engine)

    def _reconstructor(self, geometry: Geometry) -> Reconstructing:
        key = self.protocol.on(geometry)
        ready = self._ready.get(key) or self._new_reconstructor(geometry)
        others = [each for each in self._ready.items() if each[0] != key]
        self._ready = dict([*others, (key, ready)][-_KEPT_GEOMETRIES:])
        return ready

    def _read(self, scan: Any) -> Scan:
        if isinstance(scan, Scan):
            return scan
        if isinstance(scan, str) or hasattr(scan, "__fspath__"):
            item, *others = scan_inputs(scan, self.protocol)
            if others:
                raise ProxedgeError(f"{scan} holds {1 + len(others)} scans. Name one, like {item}.")
            return open_scan(item, self.protocol)
        data, scanner = np.asarray(scan), self.protocol.scanner
        if isinstance(scanner, Custom):
            rank = max(1, data.ndim - 1)
        else:  # a third axis is coils or colour
            rank = 3 if data.ndim == 4 or (scanner.data_key, data.ndim) == ("kspace", 3) else 2
        slices = as_slices(data, scanner.data_key, Path("the array"), rank=rank, real=False)
        notes = UNSAID if (scanner.data_key, data.ndim) == ("kspace", 3) else {}
        return settled(Scan(Stack.of(slices), scanner.data_key, notes=notes), self.protocol)


def _has_length(protocol: Protocol, scan: Scan) -> bool:
    """Without any, a CT's operator takes its cells as 1 wide, and that is no size in mm."""
    is_stated = "detector_mm" in scan.scanner or "pixel_mm" in scan.image
    return is_stated or protocol.scanner.gives("detector_mm") or protocol.image.gives("pixel_mm")


def _warn_if_held_back(asked: Protocol, resolved: Protocol, scan: Scan) -> None:
    """That is, if a default keeps its earlier value only for a calibration's sake."""
    earlier = [*resolved.scanner.earlier.items(), *SUPERSEDED.items()]
    kept = [key for key, value in earlier if getattr(resolved.scanner, key, None) == value]
    if (
        all(map(asked.scanner.gives, kept))
        or asked.resolved(scan).described() == resolved.described()
    ):
        return
    warnings.warn(
        "The calibration was made before this protocol's defaults were improved, so it runs as it "
        "did then, and is still certified. A new calibration would do better.",
        stacklevel=2,
    )


def _with_operator(protocol: Protocol, operator: Any) -> Protocol:
    if operator is None:
        return protocol
    if not isinstance(protocol.scanner, Custom):
        raise ProxedgeError(
            f"A {protocol.scanner.kind} scanner has its own operator. To use yours, set "
            'kind = "custom" under [scanner].'
        )
    return replace(protocol, scanner=protocol.scanner.replace(operator=as_operator(operator)))


def _images(given: ArrayLike, name: str, acquisition: Acquisition) -> np.ndarray:
    shape = acquisition.shape
    images = as_slices(np.asarray(given), name, Path("the array"), rank=len(shape) - 1)
    if images.shape[1:] != shape[1:] or len(images) not in (1, shape[0]):
        raise ProxedgeError(f"{name} has shape {np.shape(given)}. Give one of {shape}.")
    return np.broadcast_to(images, shape).astype(np.float32)


def reconstruct_array(
    data: ArrayLike,
    *,
    protocol: ProtocolLike,
    calibration: CalibrationLike | None = None,
    device: str = "auto",
    seed: int = 0,
    operator: Any = None,
    keep_samples: bool = False,
    callback: Callback | None = None,
    start: ArrayLike | None = None,
) -> Result:
    """Reconstruct measurements that are in memory, and return the `Result`.

    The options are those of `Pipeline` and `Pipeline.run`. For many scans, keep one `Pipeline`.

    Examples:
        >>> tables = {"scanner": {"kind": "ct-parallel"}, "image": {"size": 32}}
        >>> reconstruct_array(np.zeros((30, 46)), protocol=tables).image.shape
        (1, 32, 32)
    """
    pipeline = Pipeline(
        protocol, calibration=calibration, operator=operator, device=device, seed=seed
    )
    return pipeline.run(data, keep_samples=keep_samples, callback=callback, start=start)


def denoiser(model: ModelLike, *, device: str = "auto") -> Denoiser:
    """Return a model as a function `denoise(images, sigma)`, for use in your own solver.

    The images and the noise level are in the model's physical units, such as HU. The images may
    have any size, and leading axes are a batch.

    Examples:
        >>> noisy = 30 * np.random.default_rng(0).standard_normal((40, 50))
        >>> bool(denoiser("ct-lpn")(noisy, 30).std() < 10)
        True
    """
    return Denoiser(load_model(model), choose_engine(device))
