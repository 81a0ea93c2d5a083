"""`proxedge calibrate --protocol`: from a site's archive to results with a truth."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from proxedge.calib.plan import Plan
from proxedge.errors import ProxedgeError
from proxedge.files.volumes import stem_of
from proxedge.runtime.ct.images.matched_noise import Adjustment
from proxedge.runtime.ct.images.scanner import CtImage
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.failures import for_each_file
from proxedge.workflows.batch.paths import refuse_sharing
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.batch.reconstructing import reconstruct_files
from proxedge.workflows.batch.simulating import write_made_scan
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.site.archive import Archive, Entry
from proxedge.workflows.site.drawing import with_few_slices
from proxedge.workflows.site.forecast import describe_forecast, forecast, seconds_for
from proxedge.workflows.site.matched_scans import lowered, routine_scan
from proxedge.workflows.site.scans import is_simulated, scan_of

_LESION_SLICES = 8


@dataclass(frozen=True)
class _Wanted:
    """One scan to make."""

    entry: Entry
    name: str
    lesions: tuple[float, ...] = ()

    def __str__(self) -> str:
        return str(self.entry.item)


def require_fitting(archive: Archive, protocol: Protocol, plan: Plan) -> None:
    """Refuse a protocol or a plan that these inputs cannot serve."""
    simulates, scanner = is_simulated(archive.entries[0]), protocol.scanner
    if plan.lesions and (protocol.joins_slices or scanner.rebins):
        raise ProxedgeError(
            "Lesions are inserted into single slices, and this protocol reconstructs several "
            "slices together. Leave --lesions out."
        )
    if plan.lesions and not simulates:
        raise ProxedgeError(
            "Lesions are inserted into images before their scans are simulated, and these inputs "
            "are not simulated. Leave --lesions out."
        )
    if (
        simulates
        and isinstance(scanner, CtImage)
        and (scanner.dose or 1) == 1
        and not scanner.noise_std
    ):
        raise ProxedgeError(
            "The protocol adds no noise, so each image would be its own truth. Set dose under "
            "[scanner], such as 0.25, or give full-dose series with --truth."
        )


def _name(entry: Entry) -> str:
    tissue = f"-{entry.only_tissue.replace(' ', '-')}" if entry.only_tissue else ""
    return f"{stem_of(entry.item)}{tissue}.npz"


@dataclass(frozen=True)
class Preparation:
    archive: Archive
    pipeline: Pipeline
    plan: Plan
    adjustment: Adjustment | None = None
    """With `--match`: the noise to add, in place of the protocol's."""

    def _scan(self, entry: Entry, lesions: tuple[float, ...] = ()) -> Scan:
        protocol, seed = self.pipeline.protocol, self.plan.seed
        if self.adjustment:
            return lowered(routine_scan(entry, protocol, seed, lesions), self.adjustment, seed)
        return scan_of(entry, protocol, seed, lesions)

    def _wanted(self) -> list[_Wanted]:
        wanted = [_Wanted(entry, _name(entry)) for entry in self.archive.entries]
        if self.plan.lesions:
            few = with_few_slices(self.archive, _LESION_SLICES, self.plan.seed).entries
            wanted += [_Wanted(x, f"{stem_of(x.item)}-lesions.npz", self.plan.discs) for x in few]
        return wanted

    def dry_run(self) -> dict[str, Any]:
        used = [
            {
                "input": str(x.item),
                "description": x.description,
                "slices": len(x.slices),
                "of": x.length,
            }
            | ({"truth": str(x.truth)} if x.truth else {})
            for x in self.archive.entries
        ]
        return self._forecast(self._wanted()) | {"used": used}

    def run(self, work: Path, device: str, cluster: str | int | None) -> list[Path]:
        """The results. Scans are made afresh, alike each time, so finished results are kept."""
        self.plan.require(self.archive.subjects)
        wanted, protocol, seed = self._wanted(), self.pipeline.protocol, self.plan.seed
        refuse_sharing([work / "scans" / each.name for each in wanted])
        waiting = [each for each in wanted if not (work / "results" / each.name).exists()]
        print(describe_forecast(self._forecast(waiting)), file=sys.stderr)
        with progress(None, "Making scans", "files", len(wanted)) as bar:

            def made(each: _Wanted) -> Path:
                path = work / "scans" / each.name
                write_made_scan(path, self._scan(each.entry, each.lesions))
                bar.update()
                return path

            scans = for_each_file(wanted, made)
        return reconstruct_files(
            scans,
            protocol,
            work / "results",
            device=device,
            seed=seed,
            cluster=cluster,
            overwrite=True,
        )

    def _forecast(self, waiting: list[_Wanted]) -> dict[str, Any]:
        """The time is that of one slice, tried now, for each that is waiting."""
        slices, seconds = sum(len(each.entry.slices) for each in waiting), 0.0
        if waiting:
            entry, protocol = waiting[0].entry, self.pipeline.protocol
            if not protocol.joins_slices:
                entry = replace(entry, slices=entry.slices[:1], truth_slices=entry.truth_slices[:1])
            scan = self._scan(entry)
            seconds = seconds_for(self.pipeline, scan) / len(entry.slices)
        passed_over = [{"input": str(x), "reason": why} for x, why in self.archive.passed_over]
        report = forecast(self.plan, self.archive.subjects, slices, slices * seconds)
        return report | {"passed_over": passed_over}
