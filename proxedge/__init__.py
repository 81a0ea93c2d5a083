"""Learned reconstruction without PyTorch, with calibrated per-pixel intervals.

Each command is one function here. A name's module is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from proxedge.errors import ProxedgeError
from proxedge.version import __version__ as __version__

__all__ = [
    "Operator",
    "Pipeline",
    "Progress",
    "ProxedgeError",
    "Result",
    "apply",
    "audit",
    "calibrate",
    "demo",
    "denoiser",
    "doctor",
    "export_model",
    "init",
    "inspect",
    "load_calibration",
    "load_model",
    "load_protocol",
    "load_result",
    "measure",
    "prior",
    "quality",
    "reconstruct",
    "reconstruct_array",
    "report",
    "save_calibration",
    "score",
    "serve",
    "simulate",
    "train",
]

if TYPE_CHECKING:
    from proxedge.files.native.results import Result
    from proxedge.runtime.estimates import Progress
    from proxedge.runtime.linear.operator import Operator
    from proxedge.workflows.commands.apply import apply
    from proxedge.workflows.commands.audit import audit
    from proxedge.workflows.commands.calibrate import calibrate
    from proxedge.workflows.commands.demo import demo
    from proxedge.workflows.commands.doctor import doctor
    from proxedge.workflows.commands.export import export_model
    from proxedge.workflows.commands.init import init
    from proxedge.workflows.commands.inspect import inspect
    from proxedge.workflows.commands.measure import measure
    from proxedge.workflows.commands.prior import prior
    from proxedge.workflows.commands.quality import quality
    from proxedge.workflows.commands.reconstruct import reconstruct
    from proxedge.workflows.commands.report import report
    from proxedge.workflows.commands.score import score
    from proxedge.workflows.commands.serve import serve
    from proxedge.workflows.commands.simulate import simulate
    from proxedge.workflows.commands.train import train
    from proxedge.workflows.pipeline import Pipeline, denoiser, reconstruct_array
    from proxedge.workflows.recipes import (
        load_calibration,
        load_model,
        load_protocol,
        save_calibration,
    )
    from proxedge.workflows.results import load_result

# Any other name is a command, in the module that is named after it.
_MODULES = {
    "files.native.results": ["Result"],
    "runtime.estimates": ["Progress"],
    "runtime.linear.operator": ["Operator"],
    "workflows.commands.export": ["export_model"],
    "workflows.pipeline": ["Pipeline", "denoiser", "reconstruct_array"],
    "workflows.recipes": ["load_calibration", "load_model", "load_protocol", "save_calibration"],
    "workflows.results": ["load_result"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'proxedge' has no attribute '{name}'")
    listed = (module for module, names in _MODULES.items() if name in names)
    return getattr(import_module(f"proxedge.{next(listed, f'workflows.commands.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
