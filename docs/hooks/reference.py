"""The command and Python references are written from the code, each time the site is built."""

import html
import importlib
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import typer

from proxedge.calib import Case
from proxedge.cli import app
from tests.released.surface import MEMBERS, MODULES, PRIVATE


def _row(parameter: Any, context: typer.Context) -> str:
    usage, meaning = parameter.get_help_record(context)
    usage = html.escape(usage).replace("|", " &#124; ")
    return f"| <code>{usage}</code> | {html.escape(meaning, quote=False)} |"


def _commands() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    yield "| Command | Purpose |\n|---|---|"
    for name, command in commands.items():
        yield f"| [`{name}`](#{name}) | {command.help.splitlines()[0]} |"
    for name, command in commands.items():
        context = typer.Context(command, info_name=name)
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"\n## {name}\n\n{command.help}\n\n```text\nproxedge {name} {usage}\n```\n"
        yield "| Argument or option | Meaning |\n|---|---|"
        yield from (_row(each, context) for each in command.params if not each.hidden)


def _python() -> Iterator[str]:
    """Directives for mkdocstrings, which reads the source and so needs no torch."""
    for module in MODULES:
        yield f"\n## `{module}`\n"
        for name in sorted(set(importlib.import_module(module).__all__).difference(PRIVATE)):
            members = [x.name for x in fields(Case)] if name == "Case" else MEMBERS.get(name, [])
            yield f"::: {module}.{name}\n    options:\n      members: {members}\n"


_GENERATED = {"<!-- generated: commands -->": _commands, "<!-- generated: python -->": _python}


def on_page_markdown(markdown: str, **_: Any) -> str:
    for marker, lines in _GENERATED.items():
        if marker in markdown:
            markdown = markdown.replace(marker, "\n".join(lines()))
    return markdown
