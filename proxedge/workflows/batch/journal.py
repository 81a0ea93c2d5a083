"""The finished slices of an unfinished result, from which a stopped run goes on."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxedge.errors import ProxedgeError, WriteError
from proxedge.files.atomic import writing
from proxedge.files.native.npz import array_names, open_npz, read_npz, write_npz
from proxedge.files.outputs import STAGED
from proxedge.runtime.records import Status
from proxedge.runtime.stack import Stack


@dataclass(frozen=True)
class Journal:
    """A hidden folder with one file for each slice, named after the run that made it.

    It is also the `Store` of a volume's unfinished steps.
    """

    folder: Path
    run: str
    length: int

    def _file(self, index: int) -> Path:
        return self.folder / f"{self.run}-{index}.slice"

    def missing(self) -> list[int]:
        return [index for index in range(self.length) if not self._file(index).exists()]

    def add(self, index: int, arrays: dict[str, np.ndarray], record: Status) -> None:
        write_npz(self._file(index), {**arrays, "record": record})

    def _state(self, key: str) -> Path:
        return self.folder / f"{self.run}-{key}.state"

    def load(self, key: str) -> dict[str, np.ndarray]:
        if not self._state(key).exists():
            return {}
        with open_npz(self._state(key)) as archive:
            return dict(archive)

    def save(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            write_npz(self._state(key), arrays)
        else:
            self._state(key).unlink(missing_ok=True)

    def clear(self) -> None:
        for file in self.folder.glob("*.state"):
            file.unlink()

    def _read(self, name: str) -> Iterator[np.ndarray]:
        return (read_npz(self._file(index), [name])[name] for index in range(self.length))

    def records(self) -> list[Status]:
        return [json.loads(text.item()) for text in self._read("record")]

    def stacks(self) -> dict[str, Stack]:
        def stack(name: str) -> Stack:
            return Stack((self.length, *next(self._read(name)).shape), lambda: self._read(name))

        return {name: stack(name) for name in array_names(self._file(0)) if name != "record"}


def journal_folder(output: Path) -> Path:
    return output.with_name(f".{output.name}.resume")


@contextmanager
def scratch_for(output: Path) -> Iterator[Path]:
    """The hidden folder of an unfinished output, for the one writer that has locked it.

    It is kept only if a second run could succeed: after a kill or a full disk.
    """
    folder = journal_folder(output)
    with writing(output):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    except ProxedgeError as error:
        if isinstance(error, WriteError):
            with suppress(OSError):
                shutil.rmtree(folder / STAGED, ignore_errors=True)
                folder.rmdir()
        else:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
