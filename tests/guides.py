"""Follows a guide as its reader does: saves its files, and runs its commands and its Python.

A block with a `title` is a file to save, `sh` is typed, and `python` is run in one session. A
`console` block installs or trains, so its proxedge commands are parsed and not run.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import typer
from typer.testing import CliRunner

from proxedge.cli import app

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.S | re.M)
_PROGRAMS = {"python": [sys.executable], "proxedge": [sys.executable, "-m", "proxedge"]}


def commands_in(code):
    return [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]


def parse(name, *arguments):
    typer.main.get_command(app).commands[name].make_context(name, list(arguments))


def as_process(program, *arguments):
    return [*_PROGRAMS.get(program, [program]), *arguments]


def typed(words):
    """What a command prints. It must succeed."""
    if words[0] != "proxedge":
        return subprocess.check_output(as_process(*words), text=True)
    outcome = CliRunner().invoke(app, words[1:], catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stdout


def follow(guide, swaps=None, run=typed):
    """What each command printed, by its words, and the Python session's names.

    `swaps` replaces texts that cannot hold for small stand-ins, such as a port or a position.
    """
    text = (ROOT / "docs" / "guides" / guide).read_text("utf-8")
    for written, used in (swaps or {}).items():
        assert written in text
        text = text.replace(written, used)
    printed, names = {}, {}
    for language, title, code in _BLOCK.findall(text):
        if title:
            Path(title).write_text(code, "utf-8")
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            printed |= {" ".join(words): run(words) for words in commands_in(code)}
        else:
            assert language == "console"
            for _, program, *arguments in commands_in(code):
                if program.endswith("proxedge"):
                    parse(*arguments)
    return printed, names
