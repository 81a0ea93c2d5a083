"""Learned reconstruction without PyTorch, with calibrated per-pixel intervals.

Each command is one function here. Its module is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from proxedge.errors import ProxedgeError
from proxedge.version import __version__ as __version__

__all__ = [
    "ProxedgeError",
    "apply",
    "audit",
    "calibrate",
    "demo",
    "export_model",
    "inspect",
    "reconstruct",
    "reconstruct_array",
    "simulate",
    "train",
]

if TYPE_CHECKING:
    from proxedge.workflows.apply import apply
    from proxedge.workflows.audit import audit
    from proxedge.workflows.calibrate import calibrate
    from proxedge.workflows.demo import demo
    from proxedge.workflows.export import export_model
    from proxedge.workflows.inspect import inspect
    from proxedge.workflows.reconstruct import reconstruct, reconstruct_array
    from proxedge.workflows.simulate import simulate
    from proxedge.workflows.train import train


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'proxedge' has no attribute '{name}'")
    return getattr(import_module(f"proxedge.workflows.{name.partition('_')[0]}"), name)


def __dir__() -> list[str]:
    return __all__
