"""Probing whether an LPN is a proximal operator. A probe can refute that, and never prove it.

If ψ is convex, no secant of f = ∇ψ falls: ⟨f(x + d) − f(x), d⟩ ≥ 0 for every x and d, however
long. So one that falls refutes it, and the probe is a search for the one that falls most.
"""

from dataclasses import dataclass

import numpy as np

from proxedge.errors import ProxedgeError
from proxedge.export.adapting import Adapted
from proxedge.export.foreign import explained
from proxedge.export.parity import LIMIT, input_shape, kinks, random_inputs, slope_error
from proxedge.export.scenes import scenes
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.models.manifest import PROX_NEEDS, Check
from proxedge.runtime.models.model import Model
from proxedge.runtime.models.network import Network

_STEP_SIZES = (0.001, 0.01, 0.1, 1.0)  # in root mean square, as shares of the network's range
_ROUNDING = 1e-3  # of the steepest slope
_DIRECTIONS, _DESCENTS = 12, 4


@dataclass(frozen=True)
class _Secant:
    slope: float
    steepest: float
    """The largest slope that was met on the way."""
    scene: str
    x: np.ndarray
    step: np.ndarray


def _rms(x: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(np.square(x, dtype=float)))), 1e-30)


def _slope(f: Network, x: np.ndarray, step: np.ndarray) -> float:
    ends = np.concatenate([x, x + step]).astype(np.float32)
    run, rise = (np.diff(pair.astype(float), axis=0).ravel() for pair in (ends, f(ends)))
    return float(rise @ run / max(run @ run, 1e-60))


def _flattest(f: Network, scene: str, x: np.ndarray, start: np.ndarray, count: int) -> _Secant:
    """The secant from x, as long as `start`, along the lowest eigenvector in a Krylov space.

    That reaches the end of the spectrum far sooner than random directions would.
    """
    length, here = float(np.linalg.norm(start)), f(x).astype(float)
    basis: list[np.ndarray] = []
    images = [start.ravel().astype(float)]
    for _ in range(min(count, x.size)):
        vector = images[-1]
        for known in 2 * basis:
            vector = vector - (known @ vector) * known
        if np.linalg.norm(vector) <= 1e-6 * np.linalg.norm(images[-1]):
            break
        basis.append(vector / np.linalg.norm(vector))
        there = f((x + length * basis[-1].reshape(x.shape)).astype(np.float32))
        images.append((there - here).ravel() / length)
    projected = np.array(basis) @ np.array(images[1:]).T
    values, vectors = np.linalg.eigh((projected + projected.T) / 2)
    step = (length * vectors[:, 0] @ np.array(basis)).reshape(x.shape)
    return _Secant(_slope(f, x, step), float(np.abs(values).max()), scene, x, step)


def _lowered(f: Network, secant: _Secant, width: float) -> _Secant:
    """Move the image downhill. A second difference of f is the gradient of the slope."""
    x, step = secant.x, secant.step
    behind, here, ahead = f(np.concatenate([x - step, x, x + step]).astype(np.float32))
    uphill = (behind - 2 * here + ahead)[None]
    moved = [x - np.float32(size * width / _rms(uphill)) * uphill for size in _STEP_SIZES[:3]]
    best = min([x, *moved], key=lambda image: _slope(f, image, step))
    return _flattest(f, secant.scene, best, step, _DIRECTIONS)


def _secants(f: Network, images: dict[str, np.ndarray], width: float, few: bool) -> list[_Secant]:
    rng = np.random.default_rng(4)
    found = [
        _flattest(
            f, name, x, size * width * rng.standard_normal(x.shape), 4 if few else _DIRECTIONS
        )
        for name, x in images.items()
        for size in (_STEP_SIZES[1:2] if few else _STEP_SIZES[:3])
    ]
    for worst in [] if few else sorted(found, key=lambda secant: secant.slope)[:2]:
        for _ in range(_DESCENTS):
            found.append(worst := _lowered(f, worst, width))
    return found


def _tangent_excess(network: Network, points: np.ndarray) -> float:
    """How far ψ falls below a tangent plane, relative to its size. A convex ψ never does."""
    slopes = network(points).reshape(len(points), -1).astype(float)
    heights = network(points, output=1).astype(float)
    flat = points.reshape(len(points), -1).astype(float)
    rises = np.einsum("ik,ijk->ij", slopes, flat[None] - flat[:, None])
    size = np.abs(heights[:, None]) + np.abs(heights) + np.abs(rises) + 1e-30
    return float(((heights[:, None] + rises - heights) / size).max())


def _asymmetry(adapted: Adapted, x: np.ndarray) -> float:
    """Of the Jacobian of an f that was written by hand, relative to its size."""
    rng = np.random.default_rng(5)
    u = rng.standard_normal(x.shape, np.float32)
    with explained("The network's f cannot be differentiated", "Use smooth, ordinary operations."):
        pulled = adapted.pull_back([x], 0, u)
        v = pulled - np.float32(np.vdot(pulled, u) / np.vdot(u, u)) * u
        v = v / np.float32(_rms(v))
        back = adapted.pull_back([x], 0, v)
    return abs(float(np.mean(pulled * v) - np.mean(back * u))) / max(_rms(pulled), _rms(back))


def probe_prox(adapted: Adapted, model: Model, written: bool) -> dict[str, Check]:
    """Try the conditions of the convergence theorem. `written` says that the network gives f too.

    A proved model needs few tries.
    """
    manifest, f = model.manifest, Network(model, Engine())
    few, width = "convex" in manifest.checks, float(np.ptp(manifest.network_range))
    shape = input_shape(manifest, 1, 32, 40)
    noisy = random_inputs(manifest, shape, seed=3)[0]
    images = {"noisy": noisy[:1]} | ({} if few else scenes(manifest, shape[1:]))
    with explained("ψ cannot be differentiated", "Use smooth, ordinary operations."):
        outputs = adapted.answer([noisy]).outputs
        gradient = adapted.pull_back([noisy], len(outputs) - 1, np.ones_like(outputs[-1]))
    jumps = kinks(model)
    mismatch = slope_error(f(noisy), gradient, bool(jumps))
    secants = _secants(f, images, width, few)
    lowest = min(secants, key=lambda secant: secant.slope)
    steepest = max(secant.steepest for secant in secants)

    noise = np.random.default_rng(4).standard_normal(noisy[:1].shape, np.float32)
    moves = [size * width * way for size in _STEP_SIZES[-1 if few else 1 :] for way in (noise, -1)]
    points = [*images.values(), *(noisy[:1] + move for move in moves)]
    excess = _tangent_excess(f, np.concatenate(points, dtype=np.float32))
    far = 1000 * np.concatenate([noisy[:1], np.float32(width) * noise])
    growth = (f(far, output=1) / np.square(far, dtype=float).sum((1, 2, 3)) * 2).max()
    facts = {"gradient": (mismatch <= LIMIT, f"f is within {mismatch:.1e} of ∇ψ")}
    if written and not adapted.network.is_gradient:
        asymmetry = _asymmetry(adapted, noisy)
        facts["symmetric"] = asymmetry <= _ROUNDING, f"J − Jᵀ is {asymmetry:.1e} of J"
    facts |= {
        "semidefinite": (
            lowest.slope >= -_ROUNDING * steepest,
            f"the least slope found is {lowest.slope:.2g}, near a {lowest.scene} image",
        ),
        "convex": (excess <= LIMIT, f"ψ lies at most {excess:.1e} relative below its tangents"),
        "smooth": (not jumps, f"ψ uses {', '.join(jumps) or 'no operation with a kink'}"),
        "strongly_convex": (lowest.slope > 0, f"the least slope found is {lowest.slope:.2g}"),
        "slow_growth": (growth < 1, f"far out, ψ is {growth:.4g} of ½‖x‖²"),
    }
    return {
        name: Check(holds=bool(holds), by="probe", detail=why)
        for name, (holds, why) in facts.items()
    }


def refuse_unless_prox(checks: dict[str, Check]) -> None:
    for name, check in checks.items():
        if name in PROX_NEEDS and not check.holds:
            raise ProxedgeError(
                f"The network is not a proximal operator: it is false that {PROX_NEEDS[name]} "
                f"({check.detail}). Keep ψ convex, with non-negative weights between convex, "
                "rising activations. Or give --kind denoiser, which no theorem covers."
            )
