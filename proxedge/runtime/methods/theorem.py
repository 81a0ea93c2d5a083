"""Whether the convergence theorem for learned proximal networks covers a run."""

from typing import Any

from proxedge.runtime.methods.base import Admm, Method, Pgd, PlugAndPlay
from proxedge.runtime.models.manifest import Manifest

_NORM_MARGIN = 1.01  # the operator's norm is known to 1%


def _obstacle(method: Method, manifest: Manifest | None) -> str | None:
    if not isinstance(method, PlugAndPlay) or manifest is None:
        return f"it is a theorem about PGD and ADMM, and the method is {method.name}"
    if manifest.kind != "lpn":
        return "the model is a plain denoiser, not a proximal operator"
    if unproven := manifest.unproven():
        return f"it is not proved that {', nor that '.join(unproven)}"
    if isinstance(method, Pgd) and method.step * _NORM_MARGIN >= 1:
        return f"step = {method.step:g} is not safely below 1"
    if isinstance(method, Admm) and method.rho <= _NORM_MARGIN:
        return f"rho = {method.rho:g} is not safely above 1"
    if isinstance(method, Admm) and method.cg_steps < 3:
        return "fewer than 3 cg_steps leave the data step unsolved"
    if method.warm_up_steps == method.steps:
        return "every step is a warm-up step"
    if method.precision != "float32":
        return f"the model ran in {method.precision}"
    return None


def coverage(method: Method, manifest: Manifest | None) -> dict[str, Any]:
    """Covered means that further steps would converge. It does not mean that these did."""
    if obstacle := _obstacle(method, manifest):
        return {"covered": False, "reason": f"No convergence theorem covers this run: {obstacle}."}
    assert isinstance(method, PlugAndPlay)
    reason = (
        "The model is a proximal operator by construction, and the steps after the first "
        f"{method.warm_up_steps} meet the theorem's condition on the step size."
    )
    if isinstance(method, Admm):
        # The data step's condition number is below 2, so three steps leave 2·(3 − 2√2)³ or less.
        reason += (
            " The theorem takes the data step as exact; here conjugate gradients leave at most "
            "about 1% of its error each time."
        )
    return {"covered": True, "reason": reason}
