"""Which groups of a NeXus file are scans, and where each keeps its frames, keys and angles."""

from dataclasses import dataclass

from proxedge.errors import ProxedgeError
from proxedge.files.raw.hdf5 import Node
from proxedge.files.raw.hdf5_storage import open_item
from proxedge.files.raw.quantities import is_angle

ANGLE = "rotation_angle"


@dataclass(frozen=True)
class Entry:
    group: Node
    detector: Node
    """The group that holds the frames."""
    signal: str = "data"

    @property
    def keys(self) -> Node | None:
        own = self.detector.get("image_key_control", "image_key")
        return own or self.group.get("data/image_key")

    @property
    def angles(self) -> Node | None:
        return _sample_angles(self.group) or _plot_angles(self.detector)


def names(root: Node) -> list[str]:
    """Entries that declare themselves go before those that only have the parts.

    One that is faulty is listed, and fails when it is read.
    """
    tops = [node for node in root.members() if node.is_group]
    groups = [root, *tops, *(sub for top in tops for sub in _of_class(top, "NXsubentry"))]
    groups = list({group.item.id: group for group in groups}.values())
    kinds = [(kind.text().lower() if (kind := g.get("definition")) else "") for g in groups]
    raw = [g for g, kind in zip(groups, kinds, strict=True) if kind in ("nxtomo", "nxtomophase")]
    if "nxtomoproc" in kinds and not raw:
        finished = groups[kinds.index("nxtomoproc")]
        raise ProxedgeError(f"{finished} is NXtomoproc, a finished volume. Name the raw scan.")
    found = raw or [group for group in groups if _parts(group)]
    if len(found) > 1:
        found = [group for group in found if not _has_no_radiograph(group)] or found
    # A master file holds a link for each scan, and one that leads nowhere is a scan that is lost.
    lost = [name for name in root.item if raw and open_item(root.item, name) is None]
    return [group.name for group in found] + lost


def entry_named(root: Node, name: str) -> Entry:
    group = root[name]
    if (entry := _parts(group)) is None:
        raise ProxedgeError(f"{group} has no instrument/detector/data. Convert it again.")
    return entry


def _has_no_radiograph(group: Node) -> bool:
    keys = group.get("instrument/detector/image_key")
    return keys is not None and not keys.is_group and bool(keys.array().read().all())


def _of_class(group: Node, *classes: str) -> list[Node]:
    return [node for node in group.members() if node.attribute("NX_class") in classes]


def _parts(group: Node) -> Entry | None:
    """A detector with image keys or beside a turning sample, or else a plot against an angle."""
    detectors = [
        node
        for instrument in group.members()
        if instrument.basename == "instrument" or instrument.attribute("NX_class") == "NXinstrument"
        for node in instrument.members()
        if node.is_group and "data" in list(node.item)
        if node.basename in ("detector", "sample") or node.attribute("NX_class") == "NXdetector"
        if node.basename not in ("bright_field", "dark_field")
    ]
    keyed = [node for node in detectors if node.get("image_key")]
    turning = detectors if detectors and _sample_angles(group) else []
    if len(found := keyed or turning) > 1:
        found = [node for node in found if node.basename == "detector"] or found
    if len(found) > 1:
        raise ProxedgeError(f"{group} has several detectors. Save one file for each.")
    if found:
        return Entry(group, found[0])
    for plot in _of_class(group, "NXdata"):
        if _plot_angles(plot):
            return Entry(group, plot, plot.attribute("signal") or "data")
    return None


def _sample_angles(group: Node) -> Node | None:
    samples = [sample.get(ANGLE) for sample in _of_class(group, "NXsample")]
    return group.get(f"sample/{ANGLE}", f"data/{ANGLE}") or next(filter(None, samples), None)


def _plot_angles(plot: Node) -> Node | None:
    first = plot.get(plot.attribute("axes").partition(":")[0].strip("."))
    return plot.get(ANGLE) or (first if first and is_angle(first) else None)
