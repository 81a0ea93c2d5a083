"""`proxedge report`: a result or a calibration as one self-contained web page."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from proxedge.calib import Calibration
from proxedge.errors import ProxedgeError
from proxedge.files.native.results import Result
from proxedge.files.replacing import is_report, refuse_other_page, refuse_replacing
from proxedge.workflows.batch.paths import PathLike, refuse_overwriting
from proxedge.workflows.recipes import save_calibration
from proxedge.workflows.report.page import scan_of_page, write_page


def report(
    file: PathLike | Result | Calibration,
    *,
    out: PathLike,
    scan: PathLike | None = None,
    slices: Sequence[int] | None = None,
    title: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write an offline web page about a result or a calibration, and return its path.

    Args:
        file: A result or a calibration, or its file.
        out: The HTML file to write.
        scan: The scan that the result came from. The page then also shows the residual.
        slices: The first and last slice to show, counted from 0. Fewer are shown in more detail.
        title: The page's heading. The default is an ID, since a file's name may be a patient's.
        overwrite: Replace an existing output even if it is of another scan.
    """
    if isinstance(file, Result | Calibration):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{type(file).__name__.lower()}.npz")
            if isinstance(file, Result):
                file.save(path)
            else:
                save_calibration(file, path)
            return report(path, out=out, scan=scan, slices=slices, title=title, overwrite=overwrite)
    file, out = Path(file).expanduser(), Path(out).expanduser()
    source = None if scan is None else Path(scan).expanduser()
    refuse_overwriting([file], [out])
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ProxedgeError(f"--out {out} is not a web page. Name a file, such as report.html.")
    refuse_replacing(out, "report", is_report)
    if file.suffix.lower() != ".npz" or file.is_dir():
        raise ProxedgeError(f"{file} is not an .npz file. Name one result or one calibration.")
    if not overwrite:
        refuse_other_page(out, scan_of_page(file))
    write_page(file, out, source, slices, title)
    return out
