"""A batch of scan files, each reconstructed to its own output."""

from functools import partial
from pathlib import Path

from proxedge.files.outputs import Output
from proxedge.workflows.batch.cluster import ClusterPipeline, connected, side_by_side
from proxedge.workflows.batch.failures import for_each_file
from proxedge.workflows.batch.inputs import Input, scan_inputs
from proxedge.workflows.batch.paths import PathLike, Paths, output_format, planned_outputs
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.batch.writing import open_input, write_output
from proxedge.workflows.certify import warn_about
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.recipes import CalibrationLike, ProtocolLike, load_protocol


def _reconstruct_one(pipeline: Pipeline, item: Input, output: Output, overwrite: bool) -> Path:
    acquisition, record, output = open_input(pipeline, item, output)
    if not overwrite:
        output.refuse_other_scan(record)
    warn_about(write_output(pipeline, acquisition, record, output), output.path)
    return output.path


def reconstruct_files(
    scans: Paths,
    protocol: ProtocolLike,
    out: PathLike,
    *,
    calibration: CalibrationLike | None = None,
    device: str = "auto",
    format: str | None = None,
    seed: int = 0,
    cluster: str | int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    chosen, loaded = output_format(out, format), load_protocol(protocol)
    inputs = scan_inputs(scans, loaded, out)
    bounds = loaded.method.gives_intervals or calibration is not None
    outputs = planned_outputs(inputs, out, chosen, protocol, calibration, bounds=bounds)
    with (
        connected(cluster) as client,
        progress(None, "Reconstructing", "files", len(inputs)) as bar,
    ):
        kind = partial(ClusterPipeline, client) if client else Pipeline
        pipeline = kind(protocol, calibration=calibration, device=device, seed=seed)

        def one(item: Input) -> Path:
            try:
                with outputs[item].locked():
                    return _reconstruct_one(pipeline, item, outputs[item], overwrite)
            finally:
                bar.update()

        return side_by_side(client, inputs, one) if client else for_each_file(inputs, one)
