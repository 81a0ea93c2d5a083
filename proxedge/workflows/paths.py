"""From the paths that a user gives to the files that a command reads and writes."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from proxedge.errors import ProxedgeError

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]


def input_files(paths: Paths, suffixes: Sequence[str] = (".npz",)) -> list[Path]:
    """Files as given, and each folder's visible files in name order, every file once."""
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser()
        if path.is_dir():
            files = sorted(
                file
                for file in path.iterdir()
                if file.suffix.lower() in suffixes and not file.name.startswith(".")
            )
            if not files:
                raise ProxedgeError(
                    f"The folder {path} holds no {' or '.join(suffixes)} file. Name the folder "
                    "that holds the files themselves."
                )
        elif path.exists():
            files = [path]
        elif not (files := sorted(map(Path, glob.glob(str(path))))):  # noqa: PTH207
            # Windows shells leave patterns for the program to expand.
            raise ProxedgeError(f"{path} does not exist. Check the path.")
        for file in files:
            found.setdefault(file.resolve(), file)
    if not found:
        raise ProxedgeError("No input was given. Name at least one file or folder.")
    return list(found.values())


def output_files(inputs: Sequence[Path], out: PathLike, suffix: str = ".npz") -> list[Path]:
    """One output for each input: `out` if it names a file, else the input's stem in `out`."""
    out = Path(out).expanduser()
    if out.suffix.lower() == suffix and not out.is_dir():
        if len(inputs) > 1:
            raise ProxedgeError(
                f"There are {len(inputs)} inputs, but --out {out} names one file. Name a folder."
            )
        outputs = [out]
    elif out.is_file():
        raise ProxedgeError(f"--out {out} is a file. Name a folder, or a file ending in {suffix}.")
    else:
        outputs = [out / (file.stem + suffix) for file in inputs]
    name, count = Counter(file.name.casefold() for file in outputs).most_common(1)[0]
    if count > 1:
        raise ProxedgeError(
            f"{count} inputs would all be written to {out / name}. Rename them, or run each "
            "folder with its own --out."
        )
    refuse_overwriting(inputs, outputs)
    return outputs


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse to replace a file that the command reads."""
    sources = {file.resolve() for file in inputs}
    for output in outputs:
        if output.resolve() in sources:
            raise ProxedgeError(f"Writing {output} would replace an input. Choose another --out.")
