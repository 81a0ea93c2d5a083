"""Results, given as files or as the objects themselves."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from proxedge.files.native.results import Result, read_result, write_result
from proxedge.workflows.batch.paths import PathLike, as_path

Results: TypeAlias = Result | PathLike | Iterable[Result | PathLike]


def load_result(file: PathLike) -> Result:
    """Read a result's .npz file."""
    return read_result(as_path(file, "result"))


@contextmanager
def as_files(results: Results) -> Iterator[list[PathLike]]:
    """Paths as they are, and each `Result` in a file that lasts as long as this context."""
    given = [results] if isinstance(results, Result | str | os.PathLike) else results
    with tempfile.TemporaryDirectory() as folder:
        paths: list[PathLike] = []
        for index, each in enumerate(given):
            if isinstance(each, Result):
                write_result(path := Path(folder, f"result-{index}.npz"), each)
                each = path
            paths.append(each)
        yield paths
