"""A stack of slices that is not simply one file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from proxedge.files.formats import suffix_of


@dataclass(frozen=True)
class Volume:
    files: tuple[Path, ...]
    stem: str
    """What its outputs are called. It comes from the names of files and folders, not from tags."""
    label: str

    def __str__(self) -> str:
        return self.label


Input: TypeAlias = Path | Volume


def stem_of(item: Input) -> str:
    if isinstance(item, Volume):
        return item.stem
    return item.name[: len(item.name) - len(suffix_of(item))]
