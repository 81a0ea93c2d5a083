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
    "doctor",
    "export_model",
    "init",
    "inspect",
    "prior",
    "reconstruct",
    "reconstruct_array",
    "report",
    "simulate",
    "train",
]

if TYPE_CHECKING:
    from proxedge.workflows.commands.apply import apply
    from proxedge.workflows.commands.audit import audit
    from proxedge.workflows.commands.calibrate import calibrate
    from proxedge.workflows.commands.demo import demo
    from proxedge.workflows.commands.doctor import doctor
    from proxedge.workflows.commands.export import export_model
    from proxedge.workflows.commands.init import init
    from proxedge.workflows.commands.inspect import inspect
    from proxedge.workflows.commands.prior import prior
    from proxedge.workflows.commands.reconstruct import reconstruct, reconstruct_array
    from proxedge.workflows.commands.report import report
    from proxedge.workflows.commands.simulate import simulate
    from proxedge.workflows.commands.train import train


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'proxedge' has no attribute '{name}'")
    return getattr(import_module(f"proxedge.workflows.commands.{name.partition('_')[0]}"), name)


def __dir__() -> list[str]:
    return __all__
