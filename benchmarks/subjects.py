"""The split of the real scans into training, development and test subjects."""

import os
from pathlib import Path

DATA = Path(os.environ.get("PROXEDGE_DATA", Path(__file__).parents[2] / "shared" / "data"))
_MORE_TEST = [f"deeplesion_{number:03}" for number in (2, 8, 12, 18, 21)]


def role(source: str, number: int) -> str:
    """The role of a source's file, numbered from 0 in name order."""
    if source == "openkbp":
        return "test" if number >= 100 else "development" if number >= 85 else "training"
    if source in ("tcga", "sbu", "sts"):
        return "test" if number % 5 == 0 else "development" if number % 10 == 1 else "training"
    return "training"


def subjects(wanted: str, *sources: str, folder: str = "ct_slices") -> list[Path]:
    """The files with the `wanted` role, from the named sources or from all.

    An `sts` subject is one person in CT and MR, and has the role of the CT file of that name.
    """
    by_source: dict[str, list[str]] = {}
    for path in sorted((DATA / "ct_slices").glob("*.npz")):
        by_source.setdefault(path.stem.rpartition("_")[0], []).append(path.stem)
    if not by_source:
        raise SystemExit(f"No scans in {DATA}. Set PROXEDGE_DATA to the folder with ct_slices.")
    roles = {
        name: role(source, number)
        for source, names in by_source.items()
        for number, name in enumerate(names)
    }
    return [
        path
        for path in sorted((DATA / folder).glob("*.npz"))
        if roles.get(path.stem, "training") == wanted
        and (not sources or path.stem.rpartition("_")[0] in sources)
    ]


def more_subjects(wanted: str) -> list[Path]:
    """Those of the second set of CT slices, which only `ct-refiner-2` was trained on."""
    paths = sorted((DATA / "more" / "ct_slices").glob("*.npz"))
    if not paths:
        raise SystemExit(f"No scans in {DATA / 'more'}. Set PROXEDGE_DATA to the folder above it.")
    return [path for path in paths if wanted == ("test" if path.stem in _MORE_TEST else "training")]
