"""The files that a result becomes in each format, and how they replace earlier ones."""

import os
import shutil
import warnings
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from proxedge.errors import ProxedgeError
from proxedge.files.atomic import writing
from proxedge.files.formats import Format, format_of, load
from proxedge.files.images.opening import open_images
from proxedge.files.layers import Layer, span_of
from proxedge.files.locks import locked
from proxedge.files.native.npz import write_npz
from proxedge.files.native.results import scans_in
from proxedge.files.native.sealing import sealed_source, sealed_subject
from proxedge.files.replacing import is_result, refuse_other_scan, refuse_replacing, scan_of
from proxedge.files.volumes import stem_of
from proxedge.runtime.records import Record
from proxedge.runtime.stack import Stack

STAGED = "staged"
"""Where, in the scratch folder, a result's files are until all of them are whole."""
_LAYERS = ("lower", "upper", "image")  # the image comes last, and shows that the rest is there


@dataclass(frozen=True)
class Output:
    """A result's place: a file with its bounds beside it, or a folder with a file a slice."""

    file: Path
    format: Format
    slices: int
    bounds: bool

    @property
    def _module(self) -> ModuleType:
        return load(self.format.writer)

    @property
    def path(self) -> Path:
        if self.slices == 1 or self.format.folder_ending is None:
            return self.file
        return self.file.with_name(stem_of(self.file) + self.format.folder_ending)

    def _files(self, layer: str) -> list[Path]:
        if self.path == self.file:
            return [self.file if layer == "image" else _sibling(self.file, layer)]
        folder, digits, suffix = self.path, max(4, len(str(self.slices))), self.format.suffixes[0]
        return [folder / f"{layer}-{n + 1:0{digits}}{suffix}" for n in range(self.slices)]

    def places(self) -> list[Path]:
        """Every file and folder that it may take, however many slices it has."""
        return [*replace(self, slices=1).files(), *{replace(self, slices=2).path} - {self.file}]

    def files(self) -> list[Path]:
        layers = _LAYERS if self.bounds and self.format.name != "npz" else ["image"]
        return [file for layer in layers for file in self._files(layer)]

    def record_in(self, file: Path) -> Record | None:
        try:
            return self._module.read_record(file) if file.is_file() else None
        except Exception:  # whatever cannot be read is no result of ours
            return None

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.file, f"{stem_of(self.file)}.{self.format.name}")

    def finished(self, run: str) -> Record | None:
        """The record of this run's result, if every file of it is there, whole and this run's."""
        record = None
        for file in self.files():
            record = self.record_in(file)
            if not record or record.get("run") != run or not self._is_whole(file):
                return None
        return record

    def _is_whole(self, file: Path) -> bool:
        try:
            if self.format.name == "npz":
                with zipfile.ZipFile(file) as archive:
                    return archive.testzip() is None
            with warnings.catch_warnings(action="ignore"):
                deque(open_images(file).values, maxlen=0)
        except (ProxedgeError, OSError, zipfile.BadZipFile, zlib.error):
            return False
        return True

    def _is_result(self, file: Path) -> bool:
        if self.format.name == "npz":
            return is_result(file)
        with file.open("rb") as stream:  # one that was cut short still begins with its record
            return bool(self.record_in(file)) or b'"fingerprint"' in stream.read(2**16)

    def check(self, shape: tuple[int, ...], record: Record, source: Mapping) -> None:
        """Refuse now what could not be written once all slices are done."""
        if "planes" in source and len(source["planes"]) != shape[0]:
            raise ProxedgeError(
                f"The scan has {shape[0]} slice(s), but stores positions for "
                f"{len(source['planes'])}. Simulate it again from the slices that you want."
            )
        if hasattr(self._module, "check"):
            self._module.check(shape, record, source)
        if self.path == self.file:
            for file in self.files():
                refuse_replacing(file, "result", self._is_result)
        elif self.path.exists() and not self._is_earlier_series():
            raise ProxedgeError(
                f"{self.path} is there already, and holds something other than a result. Move it, "
                "or choose another --out."
            )

    def refuse_other_scan(self, record: Record) -> None:
        """Refuse to replace or remove any file of another scan's result."""
        before, used = (self.record_in(self.files()[-1]) or {}).get("used"), record.get("used")
        if before and used and before["part"] == used["part"]:  # that tells more than a sample
            refuse_other_scan(self.path, [before["digest"]], used["digest"])
        if self.format.name == "npz":
            refuse_other_scan(self.file, scans_in(self.file), scan_of(record))
            return
        folder, files = replace(self, slices=2).path, {*self.files(), *self._earlier_files()}
        files.update(folder.iterdir() if folder.is_dir() else ())
        for file in sorted(files):
            if earlier := self.record_in(file):
                place = folder if file.parent == folder else file
                refuse_other_scan(place, [scan_of(earlier)], scan_of(record))

    def _earlier_files(self) -> list[Path]:
        """Those of an earlier result of this name that is no folder. The image comes first."""
        single = replace(self, slices=1)
        files = {layer: single._files(layer)[0] for layer in reversed(_LAYERS)}
        return [f for layer, f in files.items() if (self.record_in(f) or {}).get("array") == layer]

    def _is_earlier_series(self) -> bool:
        return self.path.is_dir() and all(
            file.name in (".DS_Store", "Thumbs.db")
            or (
                file.name.partition("-")[0] in _LAYERS
                and (self.record_in(file) or (file.is_file() and not file.stat().st_size))
            )
            for file in self.path.iterdir()
        )

    def write(
        self,
        stacks: Mapping[str, Stack | None],
        record: Record,
        subject: str | None,
        source: Mapping[str, Any] | None,
        scratch: Path,
    ) -> None:
        """Write everything in `scratch`, a folder on the same disk, and then move it into place."""
        about = dict(source or {})
        if self.format.name == "npz":
            texts = {"subject": sealed_subject(subject), "source": sealed_source(about)}
            write_npz(self.file, {**stacks, **texts, "record": record}, scratch)
            return
        layers = {name: stack for name in _LAYERS if (stack := stacks.get(name)) is not None}
        span = span_of(list(layers.values()))
        if not span[1] - span[0] < float("inf"):
            raise ProxedgeError("The result holds values that are not finite. Use --format npz.")
        staged = scratch / STAGED
        with writing(self.path):
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
            parts: dict[Path, Path] = {}
            for name, stack in layers.items():
                own = {staged / f"{file.name}.part": file for file in self._files(name)}
                self._module.write(
                    Layer(name, stack, dict(record), about, subject, span), list(own)
                )
                parts |= own
            _flush(parts)
            if self.path == self.file:
                self._replace_files(parts)
            else:
                self._replace_folder(parts, staged)
            self._remove_other_form()

    def _remove_other_form(self) -> None:
        """An earlier result of this name with one slice where this has several, or the reverse."""
        single, several = replace(self, slices=1), replace(self, slices=2)
        if self.path != single.path:
            for file in self._earlier_files():
                file.unlink()
        elif (
            self.path != several.path
            and several._is_earlier_series()
            and any(several.path.iterdir())
        ):
            shutil.rmtree(several.path)

    def _replace_files(self, parts: Mapping[Path, Path]) -> None:
        """An earlier run's bounds must never stand beside this run's image, nor the reverse."""
        stale = [file for file in self._earlier_files() if file != self.file]
        if stale or len(parts) > 1:
            for file in (self.file, *stale):
                file.unlink(missing_ok=True)
        for part, file in parts.items():
            part.replace(file)

    def _replace_folder(self, parts: Mapping[Path, Path], staged: Path) -> None:
        for part, file in parts.items():
            part.replace(staged / file.name)
        if self.path.exists():
            earlier = staged.with_name("earlier")
            shutil.rmtree(earlier, ignore_errors=True)
            self.path.rename(earlier)
        staged.rename(self.path)


def _sibling(file: Path, layer: str) -> Path:
    stem = stem_of(file)
    return file.with_name(f"{stem}_{layer}{file.name.removeprefix(stem)}")


def _flush(files: Iterable[Path]) -> None:
    for file in files:
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())


def record_at(path: Path) -> Record | None:
    """That of the result which `Output.path` names: a file, or a folder of slices."""
    file = min(path.glob("image-*")) if path.is_dir() else path
    format = format_of(file)
    return load(format.writer).read_record(file) if format else None
