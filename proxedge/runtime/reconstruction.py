"""From a protocol and measurements to images, raw intervals and a record of what ran."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import scipy.fft

from proxedge.calib.quantiles import calibrated_quantiles
from proxedge.errors import ProxedgeError
from proxedge.runtime.engine.batches import Batches
from proxedge.runtime.engine.devices import Engine, choose_engine
from proxedge.runtime.methods.base import Diffusion, Direct, Learned
from proxedge.runtime.methods.dispatch import solve
from proxedge.runtime.methods.problem import Problem
from proxedge.runtime.methods.theorem import coverage
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.operators.base import Operator
from proxedge.runtime.operators.varying import feeding, joined
from proxedge.runtime.protocol import Protocol, fingerprint
from proxedge.runtime.streams import stream
from proxedge.runtime.units import HU, Scale, scale_of
from proxedge.version import __version__

_HOST_BATCH_PIXELS = 4 * 128**2
_STATE_BYTES_PER_PIXEL = 256  # a solver's vectors, and the operator's padded spectra
_STATE_BYTES_PER_INPUT = 32  # each coil's map, image and spectrum


@dataclass(frozen=True)
class SliceResult:
    """In the image's physical units. After sampling, `image` is the samples' mean."""

    image: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None
    record: dict[str, Any]
    solution: np.ndarray
    """The operator's unknowns, which hold more than the image: MRI's phase, or a blur's margin."""
    direct: np.ndarray | None = None
    """After an iterative method, the direct reconstruction to set beside it."""


def _check_model(method: Learned, model: Model | None) -> Model:
    if model is None:
        raise ProxedgeError("This method needs a model. Pass the one that the protocol names.")
    is_diffusion = model.manifest.kind == "diffusion"
    if is_diffusion != isinstance(method, Diffusion):
        remedy = 'name = "diffusion"' if is_diffusion else 'name = "pgd" or "admm"'
        raise ProxedgeError(
            f"{model.manifest.name} is a model of kind {model.manifest.kind}, which this method "
            f"cannot use. Set {remedy} under [method], or name another model."
        )
    return model


def _signed_scale(image: np.ndarray) -> Scale:
    """As `scale_of`, but an image that lies well below 0 is lifted into the networks' range."""
    scale = scale_of(image, "magnitude")
    low, tenth, high = map(float, np.percentile(image, [0.5, 10, 99.5]))
    return Scale(low, high - low or scale.span) if tenth < -0.4 * scale.span else scale


class Reconstructor:
    """Reconstructs any number of slices of one geometry. Set-up is done once, and kept.

    `protocol` must be resolved, and `model` is the one that it names.
    """

    def __init__(
        self, protocol: Protocol, model: Model | None = None, device: str | Engine = "auto"
    ) -> None:
        self.protocol = protocol
        scanner, grid, method = protocol.scanner, protocol.image, protocol.method
        learned = method if isinstance(method, Learned) else None
        self._model = _check_model(learned, model) if learned else None
        self._samples = learned.samples if learned else None
        precision = learned.precision if learned else "float32"
        self._engine = device if isinstance(device, Engine) else choose_engine(device, precision)
        if isinstance(method, Direct):
            self.operator: Operator = scanner.direct_operator(grid, method.filter)
        else:
            self.operator = scanner.operator(grid)
        self._priors: dict[Engine, Prior] = {}
        self._lock = threading.Lock()
        bytes_each = _STATE_BYTES_PER_PIXEL * math.prod(self.operator.image_shape)
        bytes_each += _STATE_BYTES_PER_INPUT * sum(x.size for x in self.operator.inputs.values())
        if prior := self._prior(self._engine):
            prior.network.check_probe()
            bytes_each += prior.bytes_per_image
        for_each_thread = (self._samples or 1) // (2 * self._engine.threads)
        small = _HOST_BATCH_PIXELS // math.prod(self.operator.image_shape)
        self._batches = Batches(self._engine, bytes_each, max(1, min(for_each_thread, small)))

    def _prior(self, engine: Engine) -> Prior | None:
        with self._lock:
            if self._model is not None and engine not in self._priors:
                self._priors[engine] = Prior(self._model, self.operator.image_shape, engine)
        return self._priors.get(engine)

    @property
    def record(self) -> dict[str, Any]:
        """What is the same for every slice: the protocol as resolved, and what runs it."""
        method, engine = self.protocol.method, self._engine
        manifest = self._model.manifest if self._model else None
        described = self.protocol.described(self._model)
        uses_onnx = manifest is not None or (engine.traced and not isinstance(method, Direct))
        return {
            "version": __version__,
            "units": self.protocol.image.units,
            "pixel_mm": self.protocol.image.pixel_mm,
            "orientation": "rows run downwards and columns to the right",
            "fingerprint": fingerprint(described),
            "protocol": described,
            "model": manifest and {"name": manifest.name, "kind": manifest.kind},
            "provider": engine.provider if uses_onnx else "NumPy",
            "theorem": coverage(method, manifest),
        }

    def slices(self, data: Iterable[np.ndarray], seed: int = 0) -> Iterator[SliceResult]:
        """Reconstruct each slice's measurements, taking no more at a time than keeps it busy."""
        remaining = iter(data)
        while group := list(islice(remaining, -(-self._batches.capacity // (self._samples or 1)))):
            stack = np.stack(group)
            stack = stack.astype(np.complex64 if np.iscomplexobj(stack) else np.float32)
            if stack.shape[1:] != self.operator.entry_shape or not np.isfinite(stack).all():
                raise ProxedgeError(
                    f"A slice's data must be finite and of shape {self.operator.entry_shape}, and "
                    f"these have shape {stack.shape[1:]}. Use the protocol that matches the scan."
                )
            with ThreadPoolExecutor(self._engine.threads) as pool:
                operators, measured = zip(*pool.map(self.operator.for_slice, stack), strict=True)
            with scipy.fft.set_workers(self._engine.threads):
                if isinstance(self.protocol.method, Direct):
                    results = self._direct(operators, np.stack(measured))
                else:
                    results = self._iterative(operators, np.stack(measured), seed)
            yield from results

    def _direct(self, operators: Sequence[Operator], data: np.ndarray) -> list[SliceResult]:
        native = self.protocol.scanner.scale(self.protocol.image)
        with np.errstate(over="ignore", invalid="ignore"):
            solutions = native.to_physical(self.operator.direct(data))
        if not np.isfinite(solutions).all():
            raise ProxedgeError(
                f"The data reach {np.abs(data).max():.3g}, and their image is beyond the range of "
                "float32. Check their units."
            )
        return [
            SliceResult(operator.shown(solution), None, None, {"stop": "direct"}, solution)
            for operator, solution in zip(operators, solutions, strict=True)
        ]

    def _working_problem(
        self, operator: Operator, data: np.ndarray, noise: np.ndarray
    ) -> tuple[Problem, list[Scale]]:
        """The problem on the working scale, and each slice's way back to physical units."""
        units, native = self.protocol.image.units, self.protocol.scanner.scale(self.protocol.image)
        absolute = HU if units == "HU" else None
        if units == "image" and self._model and self._model.manifest.units == "image":
            low, high = self._model.manifest.value_range
            absolute = Scale(low, high - low)
        if absolute and absolute.zero != native.zero:
            background = np.full(operator.image_shape, absolute.zero, np.float32)
            data = data - operator.forward(native.to_working(background))
        problem = Problem.of(operator, data, noise)
        scales = [absolute or scale_of(image, "magnitude") for image in problem.start]
        if not absolute and self.protocol.scanner.data_key == "measurements":
            scales = [_signed_scale(image) for image in problem.start]
            if any(scale.zero for scale in scales):
                zeros = [np.full(operator.image_shape, scale.zero, np.float32) for scale in scales]
                problem = Problem.of(operator, data - operator.forward(np.stack(zeros)), noise)
        return problem.scaled(np.array([native.span / scale.span for scale in scales])), scales

    def _iterative(
        self, operators: Sequence[Operator], data: np.ndarray, seed: int
    ) -> list[SliceResult]:
        scanner, method, each = self.protocol.scanner, self.protocol.method, self._samples or 1
        noise = np.array([scanner.noise_level(one) for one in data])
        problem, scales = self._working_problem(joined(self.operator, operators), data, noise)
        self.operator.gram  # noqa: B018 - built here, before threads would each build it

        def work(engine: Engine, indices: np.ndarray) -> list[tuple[np.ndarray, dict[str, Any]]]:
            streams = [stream(seed, data[i // each], i % each, "sample") for i in indices]
            operator = joined(self.operator, [operators[i // each] for i in indices])
            part = replace(problem.take(indices // each), operator=operator)
            prior = self._prior(engine)
            return solve(part, scanner, method, prior, streams, feeding(engine, self.operator))

        solved = self._batches.map(work, len(data) * each)
        results = []
        for index, (operator, scale) in enumerate(zip(operators, scales, strict=True)):
            images, records = zip(*solved[index * each : (index + 1) * each], strict=True)
            solutions = scale.to_physical(np.stack(images))
            samples, solution = operator.shown(solutions), solutions.mean(0)
            lower = upper = None
            if isinstance(method, Learned) and method.samples:
                lower, upper = calibrated_quantiles(samples, method.alpha)
            # Of several runs, the record describes the one that is furthest from converging.
            record = max(records, key=lambda record: record.get("residual", 0))
            record["noise_std"] = float(noise[index])
            record["data_residual"] = self._data_residual(operator, solution, data[index])
            if problem.ceiling is None:
                direct = scale.to_physical(problem.start[index])
            else:
                direct = self._direct([operator], data[index : index + 1])[0].solution
            direct = operator.shown(direct)
            results.append(SliceResult(samples.mean(0), lower, upper, record, solution, direct))
        return results

    def _data_residual(self, operator: Operator, solution: np.ndarray, data: np.ndarray) -> float:
        """The root mean square of Ax − y over what was measured, to set beside the noise."""
        native = self.protocol.scanner.scale(self.protocol.image)
        residual = operator.forward(native.to_working(solution)) - data
        parts = np.stack([residual.real, residual.imag]) if np.iscomplexobj(residual) else residual
        return float(np.sqrt(np.square(parts, dtype=float).sum() / max(1, np.count_nonzero(parts))))
