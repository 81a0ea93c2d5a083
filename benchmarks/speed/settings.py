"""The peers' settings. `tuning.py` chose the strengths and counts, on development subjects."""

from benchmarks.subjects import DATA

DNCNN_WEIGHTS = DATA / "weights" / "dncnn_25.npz"

TV = {"weight": 2.7, "tau": 0.45, "inner": 5, "steps": 120}
DNCNN = {"last": 0.3, "trust": 0.3, "inner": 5, "steps": 10}


def tomography(device: str) -> dict[str, bool]:
    """deepinv's quickest operator. Its default, the adjoint by autograd, takes a third longer."""
    return {"adjoint_via_backprop": False, "parallel_computation": device != "cpu"}
