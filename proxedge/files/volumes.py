"""An input that is not simply one file: a series of files, or one of a file's several volumes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

from proxedge.files.formats import suffix_of


@dataclass(frozen=True)
class Volume:
    files: tuple[Path, ...]
    stem: str
    """What its outputs are called. It comes from the names of files and folders, not from tags."""
    label: str
    number: int = 1
    """Among the volumes of its file or series."""
    fault: str = ""
    """Why it must be refused, where the files beside it show that."""

    def __str__(self) -> str:
        return self.label


Input: TypeAlias = Path | Volume
V = TypeVar("V", bound=Volume)


def stem_of(item: Input) -> str:
    if isinstance(item, Volume):
        return item.stem
    return item.name[: len(item.name) - len(suffix_of(item))]


def as_volume(item: Input) -> Volume:
    return item if isinstance(item, Volume) else Volume((item,), stem_of(item), str(item))


def parts_of(whole: V, count: int) -> list[V]:
    """The volumes of one file, numbered from 1 so that their outputs sort in order."""
    if count == 1:
        return [whole]
    digits = len(str(count))
    return [
        replace(whole, stem=f"{whole.stem}-{n:0{digits}}", label=f"{whole} (volume {n})", number=n)
        for n in range(1, count + 1)
    ]
