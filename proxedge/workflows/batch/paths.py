"""From the paths that a user gives to the files that a command reads and writes."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from proxedge.errors import ProxedgeError
from proxedge.files.formats import DICOM, SUFFIXES, WRITTEN, Format, suffix_of
from proxedge.files.outputs import Output
from proxedge.files.volumes import Input, as_volume, stem_of
from proxedge.runtime.settings import nearest

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

_FILE_SUFFIXES = {*SUFFIXES, *DICOM.suffixes, ".h5", ".hdf5"}
_FILE_SUFFIXES |= {".jpg", ".jpeg", ".bmp", ".nrrd", ".mha"}


def as_path(given: object, role: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ProxedgeError(f"A {type(given).__name__} cannot be used as the {role}. Give a path.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 - Path's own raises on an unknown user


def given_paths(paths: Paths) -> list[Path]:
    """Files and folders that exist. Windows shells leave patterns for the program to expand."""
    found = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = as_path(given, "input")
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise ProxedgeError(f"{path} does not exist. Check the path.")
        found += matches
    if not found:
        raise ProxedgeError("No input was given. Name at least one file or folder.")
    return found


def input_files(paths: Paths) -> list[Path]:
    """Files as given, and each folder's visible .npz files in name order, every file once."""
    found: dict[Path, Path] = {}
    for path in given_paths(paths):
        files = sorted(filter(_is_visible_npz, path.iterdir())) if path.is_dir() else [path]
        if not files:
            raise ProxedgeError(
                f"The folder {path} holds no .npz file. Name the folder that holds the files "
                "themselves."
            )
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _is_visible_npz(file: Path) -> bool:
    return file.suffix.lower() == ".npz" and not file.name.startswith(".")


def output_format(out: PathLike, format: str | None) -> Format:
    """The format that is asked for, or else the one whose suffix `out` has, or else npz."""
    out = Path(out).expanduser()
    for name, each in WRITTEN.items():
        if name == (format and format.lower()) or (
            format is None and suffix_of(out) in each.suffixes and not out.is_dir()
        ):
            return each
    if format is not None:
        raise ProxedgeError(f"There is no format '{format}'. {nearest(format, list(WRITTEN))}")
    return WRITTEN["npz"]


def output_files(
    inputs: Sequence[Input], out: PathLike, format: Format = WRITTEN["npz"]
) -> list[Path]:
    """One output for each input: `out` if it names a file, else the input's stem in `out`."""
    out, suffixes = Path(out).expanduser(), format.suffixes
    if suffix_of(out) in suffixes and not out.is_dir():
        if len(inputs) > 1:
            raise ProxedgeError(
                f"There are {len(inputs)} inputs, but --out {out} names one file. Name a folder."
            )
        outputs = [out]
    elif out.is_file() or (suffix_of(out) in _FILE_SUFFIXES and not out.is_dir()):
        raise ProxedgeError(
            f"--out {out} names a file, but not one in {format.name} format. Name a folder, or a "
            f"file ending in {suffixes[0]}."
        )
    else:
        outputs = [out / (stem_of(each) + suffixes[0]) for each in inputs]
    refuse_sharing(outputs)
    refuse_overwriting(files_of(inputs), outputs)
    return outputs


def planned_outputs(
    inputs: Sequence[Input], out: PathLike, format: Format, *also_read: object, bounds: bool
) -> dict[Input, Output]:
    """Each input's result. None may take another's place, or that of a file in `also_read`."""
    files = output_files(inputs, out, format)
    outputs = {x: Output(file, format, 1, bounds) for x, file in zip(inputs, files, strict=True)}
    refuse_sharing(places := [place for each in outputs.values() for place in each.places()])
    others = [Path(each).expanduser() for each in also_read if isinstance(each, str | Path)]
    refuse_overwriting([*files_of(inputs), *others], places)
    return outputs


def files_of(inputs: Sequence[Input]) -> list[Path]:
    return [file for each in inputs for file in as_volume(each).files]


def refuse_sharing(outputs: Sequence[Path]) -> None:
    """Refuse outputs of one folder whose names are equal, even if only where case is ignored."""
    name, count = Counter(file.name.casefold() for file in outputs).most_common(1)[0]
    if count > 1:
        raise ProxedgeError(
            f"{count} inputs would all be written to {outputs[0].with_name(name)}. Rename them, or "
            "run each folder with its own --out."
        )


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse to replace a file that the command reads, or a folder that holds one."""
    sources = {file.resolve() for file in inputs}
    sources |= {file.parent for file in sources}
    for output in outputs:
        if output.resolve() in sources:
            raise ProxedgeError(f"Writing {output} would replace an input. Choose another --out.")
