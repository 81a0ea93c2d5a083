"""The manual lists exactly the keys that a protocol takes.

In its pages, a comment such as `<!-- keys of: pgd admm -->` says whose keys the next table holds.
"""

import re
from pathlib import Path

import pytest

from proxedge.runtime.grid import ImageTable
from proxedge.runtime.methods import METHODS
from proxedge.runtime.scanners import SCANNERS
from proxedge.runtime.settings import choices_of

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
KINDS = {table.model_fields["kind"].default: table for table in SCANNERS}
NAMES = {table.model_fields["name"].default: table for table in METHODS}
TABLES = {**KINDS, **NAMES, "image": ImageTable}
NOT_WRITTEN = {"mask", "mask_varies", "flex", "operator"}  # these come from a scan or from Python


def key_tables():
    """Each marked table's owners, and its rows by key."""
    text = "".join((REFERENCE / page).read_text("utf-8") for page in ("protocol.md", "scanners.md"))
    for owners, rows in re.findall(r"<!-- keys of: (.+) -->\n((?:\|.*\n)+)", text):
        owners = list(KINDS) if owners == "every scanner" else owners.split()
        yield owners, {row.split("`")[1]: row for row in rows.splitlines()[2:]}


def rows_of(name):
    return {key: x for owners, rows in key_tables() if name in owners for key, x in rows.items()}


def test_every_table_of_keys_belongs_to_a_known_table():
    assert {name for owners, _ in key_tables() for name in owners} == set(TABLES)


@pytest.mark.parametrize("name", TABLES)
def test_the_manual_lists_every_key_and_no_other(name):
    assert set(rows_of(name)) == set(TABLES[name].model_fields) - NOT_WRITTEN


@pytest.mark.parametrize("name", TABLES)
def test_the_manual_lists_every_choice(name):
    for key, row in rows_of(name).items():
        if key not in ("kind", "name"):
            for choice in choices_of(TABLES[name].model_fields[key].annotation):
                assert f'`"{choice}"`' in row
