"""The public surface as JSON values: names, their parameters, and the command line's flags."""

import importlib
import inspect
from typing import get_args, get_type_hints

import typer

from proxedge.cli import app

MODULES = ("proxedge", "proxedge.calib", "proxedge.export")
MEMBERS = {
    "Operator": ["from_functions"],
    "Pipeline": ["cancel", "run"],
    "Progress": ["image", "sample", "slice", "step", "steps"],
    "Result": ["direct", "image", "lower", "misfit", "record", "samples", "save", "truth", "upper"],
    "Calibration": ["certificate"],
    "Case": [],
    "ProxedgeError": [],
}
"""Each public class, with the members that the user docs show. The others are private."""
CONSTRUCTED = ("Case", "Pipeline")
"""The classes whose constructors the user docs show."""
PRIVATE = ("to_model",)


def _parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": _default(p)}
        for p in inspect.signature(function).parameters.values()
    ]


def _default(parameter):
    return None if parameter.default is parameter.empty else repr(parameter.default)


def names_in(module_name):
    """Each public name, and each public member of a class, with its parameters."""
    module, names = importlib.import_module(module_name), {}
    for name in set(module.__all__).difference(PRIVATE):
        item = getattr(module, name)
        is_called = name in CONSTRUCTED or not inspect.isclass(item)
        names[name] = _parameters(item) if is_called else []
        for member in MEMBERS[name] if inspect.isclass(item) else ():
            is_field = member in getattr(item, "__dataclass_fields__", ())
            names[f"{name}.{member}"] = [] if is_field else _parameters(getattr(item, member))
    return names


def _choices(annotation):
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def flags():
    """For each command, its arguments in order and its options by every spelling."""
    return {
        name: {
            spelling: {
                "required": parameter.required,
                "default": None if parameter.required else str(parameter.default),
                "values": parameter.nargs,
                "choices": _choices(get_type_hints(command.callback)[parameter.name]),
            }
            for parameter in command.params
            for spelling in parameter.opts
        }
        for name, command in typer.main.get_command(app).commands.items()
    }
