"""The public surface as JSON values: names, their parameters, and the command line's flags."""

import dataclasses
import importlib
import inspect
from typing import get_args, get_type_hints

import typer

from proxedge.cli import app

MODULES = ("proxedge", "proxedge.calib", "proxedge.export")


def _parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": _default(p)}
        for p in inspect.signature(function).parameters.values()
    ]


def _default(parameter):
    return None if parameter.default is parameter.empty else repr(parameter.default)


def _members(cls):
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    for name in {*vars(cls), *fields}:
        if not name.startswith("_"):
            member = getattr(cls, name, None)
            yield (
                name,
                _parameters(member) if callable(member) and inspect.isroutine(member) else [],
            )


def names_in(module_name):
    """Each public name, and each public member of a class, with its parameters."""
    module, names = importlib.import_module(module_name), {}
    for name in module.__all__:
        item = getattr(module, name)
        is_error = inspect.isclass(item) and issubclass(item, Exception)
        names[name] = [] if is_error else _parameters(item)
        if inspect.isclass(item):
            names |= {f"{name}.{member}": parameters for member, parameters in _members(item)}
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
