"""The layouts of HDF5 scans. They share their suffixes, and are told apart by their content.

A layout is a module with a `TITLE`, a `names(root)` that lists a file's scans, of which a file of
another layout has none, and a `read(root, name)`.
"""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import ModuleType

from proxedge.errors import ProxedgeError
from proxedge.files.raw import hdf5
from proxedge.files.volumes import Volume, parts_of, stem_of
from proxedge.runtime.scan import Scan

SEPARATOR = "::"
"""Between a file and one of its scans, as in `series.nx::entry0001`."""


def _layouts() -> dict[str, ModuleType]:
    """By title. They are imported only once there is an HDF5 file to read."""
    from proxedge.files.raw import exchange, fastmri, mrd, nexus

    return {layout.TITLE: layout for layout in (exchange, fastmri, mrd, nexus)}


@dataclass(frozen=True, kw_only=True)
class ScanInFile(Volume):
    """A NeXus entry, or an ISMRMRD measurement or encoding."""

    layout: str
    name: str

    def read(self) -> Scan:
        with hdf5.opened(self.files[0]) as root:
            scan: Scan = _layouts()[self.layout].read(root, self.name)
        return scan


def scans_in(path: Path) -> list[ScanInFile]:
    """One or more."""
    with hdf5.opened(path) as root:
        for title, layout in _layouts().items():
            if names := layout.names(root):
                whole = ScanInFile((path,), stem_of(path), str(path), layout=title, name="")
                return [
                    replace(part, name=name, label=f"{path}{SEPARATOR}{name}")
                    for part, name in zip(parts_of(whole, len(names)), names, strict=True)
                ]
        for name in root.item:
            root.get(name)  # refuses a broken link, which the scan may be behind
        names = sorted(node.name for node in islice(root.datasets(), 20))
    raise ProxedgeError(
        f"{path} holds {', '.join(names) or 'nothing'}, so it is not {' or '.join(_layouts())}. "
        "Convert it to one of them, or save its arrays as .npz."
    )


def scan_named(path: Path, name: str | None = None) -> ScanInFile:
    """With no name, the file's only one."""
    every = scans_in(path)
    chosen = every if name is None else [one for one in every if one.name == name.strip("/")]
    if len(chosen) != 1:
        names = ", ".join(one.name for one in every[:8]) + (", ..." if len(every) > 8 else "")
        raise ProxedgeError(
            f"{path} holds {len(every)} scan(s): {names}. Name one of them, as in {every[0]}."
        )
    return chosen[0]
