"""One protocol, device, seed and calibration, kept ready for any number of scans."""

import threading
import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxedge.errors import ProxedgeError
from proxedge.files.native.npz import as_slices
from proxedge.files.native.results import RECORD_FORMAT, Result
from proxedge.files.raw.coils_or_slices import UNSAID, settled
from proxedge.files.replacing import digest_of
from proxedge.runtime.denoising import Denoiser
from proxedge.runtime.engine.choosing import choose_engine, try_device
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.estimates import Callback, Request, Solver
from proxedge.runtime.methods.base import Iterative
from proxedge.runtime.operators.custom import as_operator
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.reconstruction import Reconstructor
from proxedge.runtime.records import Record
from proxedge.runtime.scan import Scan
from proxedge.runtime.scanners.base import Acquisition
from proxedge.runtime.scanners.custom import Custom
from proxedge.runtime.stack import Stack
from proxedge.workflows.batch.inputs import open_scan, scan_inputs
from proxedge.workflows.batch.paths import PathLike
from proxedge.workflows.certify import check_protocol, warn_about
from proxedge.workflows.job import Job, check_adjacent, check_images
from proxedge.workflows.recipes import (
    CalibrationLike,
    ModelLike,
    ProtocolLike,
    load_calibration,
    load_model,
    load_recipe,
)
from proxedge.workflows.site.provenance import is_calibration_subject, seen_in

_KEPT_GEOMETRIES = 3


class Pipeline:
    """Reconstructs scans, and certifies them if it has a calibration.

    The model is loaded and checked once, and the set-up of the last few geometries is kept.
    `operator` goes with `kind = "custom"`: an `Operator`, a dense or sparse matrix, or a SciPy
    `LinearOperator`, from the flattened image to the flattened data.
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
        self._solver = lru_cache(_KEPT_GEOMETRIES)(self._new_solver)
        self._connect(device)

    def _connect(self, device: str | Engine) -> None:
        self._engine = choose_engine(device, self.protocol.method.arithmetic)

    def _new_solver(self, resolved: Protocol) -> Solver:
        return Reconstructor(resolved, device=self._engine)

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
        job = job_for(self, raw := self._opened(scan))
        job.record["scan"] = digest_of(vars(raw))
        acquisition, request = job.acquisition, job.request
        if start is not None and not isinstance(self.protocol.method, Iterative):
            raise ProxedgeError("A direct method starts from no image. Leave start out.")
        job = replace(
            job,
            request=replace(request, keep_samples=keep_samples, callback=callback),
            start=None if start is None else _images(start, "start", acquisition),
        )
        result = job.result()
        warn_about(result.record or {}, "The result")
        known = result.truth if truth is None else _images(truth, "truth", acquisition)
        return replace(result, truth=known, subject=subject or result.subject)

    def cancel(self) -> None:
        """From any thread, end the runs in progress with a `ProxedgeError`. Later ones go ahead."""
        running, self._cancelled = self._cancelled, threading.Event()
        running.set()

    def _opened(self, scan: Any) -> Scan:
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


def check_device(pipeline: Pipeline) -> None:
    """Refuse a device that no longer gives a known answer."""
    pipeline._engine.release()
    try_device(pipeline._engine.device, pipeline._engine.precision)


def job_for(pipeline: Pipeline, scan: Scan) -> Job:
    """A scan that has passed every check that needs no reconstruction."""
    protocol, calibration = pipeline.protocol, pipeline.calibration
    request = Request(pipeline._seed, cancelled=pipeline._cancelled)
    acquisition = protocol.open(scan)
    check_images(acquisition)
    if protocol.in_slabs:
        check_adjacent(acquisition)
    solver = pipeline._solver(resolved := protocol.on(acquisition.geometry))
    is_unnamed = isinstance(resolved.scanner, Custom) and resolved.scanner.identity is None
    # An image that is its own measurement may be one that a model or calibration has seen.
    images = scan.truth or (scan.data if scan.key == "measurements" else None)
    record: Record = {
        "format": RECORD_FORMAT,
        **solver.record,
        "origin": "unverified" if is_unnamed else scan.origin,
        "seed": request.seed,
        "notes": dict(acquisition.scan.notes),
        "subject_seen_in": seen_in(protocol.method.networks, scan.subject, images),
    }
    if scan.key != "sinogram" and "pixel_mm" in scan.image:  # no protocol resizes such data
        record["pixel_mm"] = scan.image["pixel_mm"]
    if scan.key == "sinogram" and not _has_length(protocol, scan):
        record["pixel_mm"] = None
    if calibration is not None:
        check_protocol(calibration, record, "this reconstruction")
        record["subject_in_calibration"] = is_calibration_subject(calibration, scan.subject, images)
        if _is_held_back(pipeline._asked, resolved, scan):
            warnings.warn(
                "The calibration was made before this protocol's defaults were improved, so it "
                "runs as it did then, and is still certified. A new calibration would do better.",
                stacklevel=2,
            )
    return Job(acquisition, solver, record, calibration, request, protocol.in_slabs)


def _has_length(protocol: Protocol, scan: Scan) -> bool:
    """Without any, a CT's operator takes its cells as 1 wide, and that is no size in mm."""
    is_stated = "detector_mm" in scan.scanner or "pixel_mm" in scan.image
    return is_stated or protocol.scanner.gives("detector_mm") or protocol.image.gives("pixel_mm")


def _is_held_back(asked: Protocol, resolved: Protocol, scan: Scan) -> bool:
    """Whether a default keeps its earlier value only for a calibration's sake."""
    earlier = resolved.scanner.earlier
    kept = [key for key, value in earlier.items() if getattr(resolved.scanner, key) == value]
    if all(asked.scanner.gives(key) for key in kept):
        return False
    return asked.resolved(scan).described() != resolved.described()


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
    """Reconstruct measurements that are in memory. `Pipeline` and its `run` describe the options.

    >>> tables = {"scanner": {"kind": "ct-parallel"}, "image": {"size": 32}}
    >>> reconstruct_array(np.zeros((30, 46)), protocol=tables).image.shape
    (1, 32, 32)
    """
    pipeline = Pipeline(
        protocol, calibration=calibration, operator=operator, device=device, seed=seed
    )
    return pipeline.run(data, keep_samples=keep_samples, callback=callback, start=start)


def denoiser(model: ModelLike, *, device: str = "auto") -> Denoiser:
    """A model as `denoise(images, sigma)`, in its own physical units and for any size.

    >>> noisy = 30 * np.random.default_rng(0).standard_normal((40, 50))
    >>> bool(denoiser("ct-lpn")(noisy, 30).std() < 10)
    True
    """
    return Denoiser(load_model(model), choose_engine(device))
