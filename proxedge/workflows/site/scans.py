"""`proxedge calibrate --protocol`: from a site's images or full scans to results with a truth."""

import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from proxedge.calib import Case
from proxedge.calib.calibration import require_ct_units
from proxedge.calib.fitting import require_part
from proxedge.calib.plan import Plan
from proxedge.calib.regions import choose_region, tissue_masks
from proxedge.calib.risk.subjects import refuse_twins, slice_digests
from proxedge.errors import ProxedgeError
from proxedge.files.classify import kind_of
from proxedge.files.images.opening import open_images
from proxedge.files.raw.scans import read_scan, write_scan
from proxedge.runtime.records import Record
from proxedge.runtime.scan import Scan
from proxedge.workflows.batch.failures import for_each_file
from proxedge.workflows.batch.inputs import files_of, image_inputs, scan_inputs
from proxedge.workflows.batch.paths import Paths, given_paths, output_files, refuse_overwriting
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.commands.reconstruct import reconstruct
from proxedge.workflows.commands.simulate import simulate
from proxedge.workflows.intervals import require_same_protocol
from proxedge.workflows.pipeline import Pipeline, job_for
from proxedge.workflows.recipes import ProtocolLike
from proxedge.workflows.site.forecast import describe_forecast, forecast
from proxedge.workflows.site.provenance import refuse_trained_on, seen_in
from proxedge.workflows.site.undersampling import undersampled


class Sampling:
    """Everything that could spoil the calibration is checked before the sampling starts."""

    def __init__(
        self,
        inputs: Paths,
        protocol: ProtocolLike,
        plan: Plan,
        region: str | None,
        one_subject_per_file: bool,
        device: str,
        out: Path,
        cluster: str | int | None,
    ) -> None:
        self.protocol, self.plan, self.region, self.device = protocol, plan, region, device
        self.one_subject_per_file, self.cluster = one_subject_per_file, cluster
        # With a cluster, this machine may have none of the workers' devices.
        self.pipeline = Pipeline(
            protocol, device=device if cluster is None else "auto", seed=plan.seed
        )
        if self.pipeline.protocol.method.draws == 1:
            raise ProxedgeError(
                "The protocol's method draws no samples, so it gives no intervals to calibrate. "
                'Set name = "diffusion" under [method].'
            )
        self.inputs = given_paths(inputs)
        found = scan_inputs(self.inputs, self.pipeline.protocol)
        refuse_overwriting(files_of(found), [out])
        if (kind := kind_of(found[0])) == "result":
            raise ProxedgeError(f"{found[0]} is a result already. Leave --protocol out.")
        self.scans = files_of(found) if kind == "scan" else []

    def dry_run(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            scans = self._write_scans(Path(folder))
            return self._forecast(self._count_subjects(scans), scans)

    def run(self, work: Path) -> list[Path]:
        """The results. Scans are made afresh, alike each time, so finished results are kept."""
        is_new = not work.exists()
        try:
            scans = self._write_scans(work / "scans")
            self.plan.require(subjects := self._count_subjects(scans))
        except ProxedgeError:
            if is_new:
                shutil.rmtree(work, ignore_errors=True)
            raise
        waiting = [scan for scan in scans if not (work / "results" / scan.name).exists()]
        print(describe_forecast(self._forecast(subjects, waiting)), file=sys.stderr)
        options: dict[str, Any] = {"device": self.device, "seed": self.plan.seed}
        options["cluster"] = self.cluster
        return reconstruct(scans, protocol=self.protocol, out=work / "results", **options)

    def _write_scans(self, folder: Path) -> list[Path]:
        if not (files := self.scans):
            # A scan's truth may be resized, so the images themselves are checked too.
            model, items = self.pipeline.protocol.method.network, image_inputs(self.inputs, folder)
            refuse_trained_on({str(x): seen_in(model, None, open_images(x).values) for x in items})
            return simulate(self.inputs, protocol=self.protocol, out=folder, seed=self.plan.seed)
        outputs, protocol = (
            dict(zip(files, output_files(files, folder), strict=True)),
            self.pipeline.protocol,
        )
        with progress(None, "Undersampling", "files", len(files)) as bar:

            def one(file: Path) -> Path:
                scan = read_scan(file, protocol.scanner.data_key)
                subject = self._subject(scan, file)
                scan = undersampled(scan, protocol) if scan.truth is None else scan
                write_scan(outputs[file], replace(scan, subject=subject))
                bar.update()
                return outputs[file]

            return for_each_file(files, one)

    def _subject(self, scan: Scan, file: Path) -> str:
        if scan.subject is None and not self.one_subject_per_file:
            raise ProxedgeError(
                f"{file.stem} names no subject, and the guarantee counts subjects. Save a "
                "'subject' in each file, or pass --one-subject-per-file if no two share one."
            )
        return scan.subject or file.stem

    def _count_subjects(self, files: Sequence[Path]) -> int:
        """Also refuse what calibrating would: mixed protocols, known subjects, a rare tissue."""
        protocol, model = self.pipeline.protocol, self.pipeline.protocol.method.network
        owners: dict[int, str] = {}
        tissues: dict[str, set[str]] = defaultdict(set)
        seen, first = {}, None
        for file in progress(files, "Checking", "scans"):
            resolved = protocol.resolved(scan := read_scan(file))
            record: Record = {"protocol": resolved.described()}
            first = first or record
            remedy = "State that setting in the protocol, or calibrate each on its own."
            require_same_protocol(first, files[0].stem, record, file.stem, remedy)
            seen[file.stem] = seen_in(model, scan.subject, scan.truth)
            name = f"'{self._subject(scan, file)}'"
            for digest in slice_digests(scan.truth or ()):
                refuse_twins(owners.setdefault(digest, name), name)
            tissues[name] |= self._tissues_of(scan, resolved.image.units)
        refuse_trained_on(seen)
        if len(tissues) >= self.plan.subjects_needed:
            having = Counter(tissue for own in tissues.values() for tissue in own)
            for tissue in self.plan.tissues:
                require_part(tissue, having[tissue], len(tissues), self.plan)
        return len(tissues)

    def _tissues_of(self, scan: Scan, units: str | None) -> set[str]:
        require_ct_units(self.plan, units)
        region = choose_region(self.region, units, masked=False)
        if region == "mask":
            raise ProxedgeError(
                "Sampled results have no 'region' mask. Use the region body or all."
            )
        if not self.plan.tissues:
            return set()
        truth, labels = np.asarray(scan.truth), scan.labels and np.asarray(scan.labels)
        case = Case(truth, truth, truth, labels=labels)  # type: ignore[arg-type]
        masks = tissue_masks(case, region, units, self.plan.tissues)
        return {name for name, mask in masks.items() if mask.any()}

    def _forecast(self, subjects: int, waiting: Sequence[Path]) -> dict[str, Any]:
        """The time is that of one slice, sampled now, for each that is waiting."""
        if not waiting:
            return forecast(self.plan, subjects)
        job = job_for(self.pipeline, read_scan(waiting[0]))
        began = time.perf_counter()
        list(job.slices({0}))
        seconds = time.perf_counter() - began
        slices = sum(len(read_scan(file).data) for file in waiting)
        return forecast(self.plan, subjects, slices, slices * seconds)
