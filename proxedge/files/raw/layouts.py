"""The layouts of HDF5 scans. They share their suffixes, and are told apart by their content.

A layout is a module with a `TITLE`, and a `read(root)` that gives None for a file of another.
"""

from itertools import islice
from pathlib import Path

from proxedge.errors import ProxedgeError
from proxedge.files.raw import exchange, fastmri, hdf5, mrd, nexus
from proxedge.runtime.scan import Scan

LAYOUTS = (exchange, fastmri, mrd, nexus)


def hdf5_scan(path: Path) -> Scan:
    with hdf5.opened(path) as root:
        for layout in LAYOUTS:
            if (scan := layout.read(root)) is not None:
                return scan
        for name in root.item:
            root.get(name)  # refuses a broken link, which the scan may be behind
        names = sorted(node.name for node in islice(root.datasets(), 20))
    raise ProxedgeError(
        f"{path} holds {', '.join(names) or 'nothing'}, so it is not "
        f"{' or '.join(layout.TITLE for layout in LAYOUTS)}. Convert it to one of them, or save "
        "its arrays as .npz."
    )
