"""The command line. Each command parses, calls one workflow, and prints."""

import gc
import json
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import proxedge
from proxedge.files.formats import WRITTEN
from proxedge.workflows.terminal import as_line, as_lines

app = typer.Typer(
    help="Export learned priors, reconstruct without PyTorch, and calibrate per-pixel intervals. "
    "Research software, not a medical device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Images = Annotated[list[Path], Argument(help="Image files, or folders of them.")]
Results = Annotated[list[Path], Argument(help="Result files, or folders of them.")]
Protocol = Annotated[Path, Option(help="The protocol, a TOML file.")]
Calibration = Annotated[Path, Option(help="A file that `calibrate` wrote.")]
Out = Annotated[Path, Option(help="A file, or a folder that gets one file for each input.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same output.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "tensorrt", "webgpu"],
    Option(case_sensitive=False, help="auto is a GPU if one works. A named device must work."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Cluster = Annotated[
    str | None, Option(help="A Dask scheduler's address, or a number of local workers.")
]
FormatName = StrEnum("FormatName", {name: name for name in WRITTEN})  # type: ignore[misc]
Format = Annotated[
    FormatName | None,
    Option(case_sensitive=False, help="Default: by the suffix of --out, or else npz."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace even another scan's output.")]
Pair = tuple[float, float] | None


def _given(context: typer.Context) -> dict[str, Any]:
    """A command's parameters, for a workflow that has the same names."""
    return {name: value for name, value in context.params.items() if name != "as_json"}


@contextmanager
def _lasting_objects() -> Iterator[None]:
    """For imports. Searching what they make for garbage, then and at exit, takes a tenth of a
    second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _numbers(text: str, form: str) -> list[Any]:
    """As many numbers as `form` has names, typed with commas or spaces, in any brackets."""
    words = text.strip("()[] ").replace("−", "-").replace(",", " ").split()
    with suppress(ValueError):
        if len(words) == len(form.split(",")):
            return [int(x) if x.is_integer() else x for x in map(float, words)]
    raise proxedge.ProxedgeError(f"'{text}' is not {form}. Give such numbers, with commas between.")


def _report(report: Any, as_json: bool, describe: Callable[[Any], str]) -> None:
    print(json.dumps(report, indent=2) if as_json else as_lines(describe(report)))


def _wrote(paths: list[Path]) -> None:
    several = f"{len(paths)} outputs in {paths[0].parent}"
    print(as_line(f"Wrote {paths[0] if len(paths) == 1 else several}"))


def _version(wanted: bool) -> None:
    if wanted:
        print(f"proxedge {proxedge.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_version, help="Print it.")] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for its files.")] = Path("proxedge-demo"),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Calibrate on phantoms, and reconstruct a real slice."""
    from proxedge.workflows.commands.demo import describe_demo

    _report(proxedge.demo(out=out, device=device), as_json, describe_demo)


@app.command()
def train(
    context: typer.Context,
    kind: Annotated[
        Literal["lpn", "diffusion", "refiner"],
        Argument(case_sensitive=False, help="What to train."),
    ],
    images: Images,
    out: Annotated[Path, Option(help="The checkpoint. The same command resumes from it.")],
    validation: Annotated[
        list[Path] | None, Option(help="Held-out images; repeatable. Default: a tenth of subjects.")
    ] = None,
    steps: Annotated[int | None, Option(help="Default: 3000, 20000 and 5000.")] = None,
    batch: Annotated[int, Option(help="Patches in a step.")] = 16,
    learning_rate: Annotated[float | None, Option(help="Default: 0.02, 0.002 and 0.001.")] = None,
    sigma: Annotated[float, Option(help="The noise an lpn removes; 0.03 is 60 HU.")] = 0.03,
    seed: Seed = 0,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(case_sensitive=False, help="Where to train.")
    ] = "auto",
    bfloat16: Annotated[bool, Option("--bfloat16", help="Faster on recent processors.")] = False,
    start_from: Annotated[Path | None, Option(help="A checkpoint to train further.")] = None,
    protocol: Annotated[
        list[Path] | None, Option(help="A protocol that a refiner is to serve; repeatable.")
    ] = None,
    examples: Annotated[
        int | None,
        Option(help="For each protocol, if 128 pixels a side. Default: 600 in all."),
    ] = None,
    network: Annotated[
        Literal["frame", "icnn"],
        Option(case_sensitive=False, help="An lpn's: a tight frame, or the LPN authors'."),
    ] = "frame",
    width: Annotated[int | None, Option(help="Default: 64 for an lpn, else 32.")] = None,
    patch: Annotated[int, Option(help="The side of a patch: a multiple of 16.")] = 64,
    channels: Annotated[int, Option(help="3 for a colour model.")] = 1,
    rounds: Annotated[
        int | None, Option(help="How often a refiner looks at the data again, such as 5.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a learned proximal network, a diffusion denoiser or a refiner."""
    summary = proxedge.train(**_given(context))
    line = "Wrote {checkpoint}: {validation_psnr:.2f} dB on {validation_subjects} held-out subjects"
    line += ", over the method alone" if kind == "refiner" else ""
    _report(summary, as_json, line.format_map)


@app.command()
def export(
    context: typer.Context,
    source: Annotated[
        str,
        Argument(
            help="A checkpoint of `train` or of the LPN authors, a diffusers folder or Hub name, "
            "package.module:factory, file.py:factory, or a .pt2, TorchScript or ONNX file."
        ),
    ],
    out: Annotated[Path, Option(help="The ONNX file to write.")],
    weights: Annotated[Path | None, Option(help="A factory's state dict.")] = None,
    weights_key: Annotated[str | None, Option(help="Which copy in it. Default: the EMA.")] = None,
    kind: Annotated[str | None, Option(help="lpn, denoiser or diffusion.")] = None,
    network_range: Annotated[Pair, Option(help="The range it was trained on: -1 1, say.")] = None,
    units: Annotated[str | None, Option(help="HU, magnitude or image (the default).")] = None,
    value_range: Annotated[Pair, Option(help="What that range's ends are in those units.")] = None,
    sigma: Annotated[float | None, Option(help="The noise an lpn or denoiser removes.")] = None,
    channels: Annotated[int | None, Option(help="1 or 3. Default: the first that works.")] = None,
    tile: Annotated[
        tuple[int, int] | None, Option(help="The one size that it takes. Default: found.")
    ] = None,
    prediction: Annotated[str | None, Option(help="noise, v, clean, score, edm or edm-v.")] = None,
    schedule: Annotated[
        str | None, Option(help="vp-linear, vp-cosine, ve, or a file of each step's beta.")
    ] = None,
    sigma_range: Annotated[Pair, Option(help="The noise levels it knows, if it takes one.")] = None,
    sigma_data: Annotated[float | None, Option(help="EDM's data spread. Default: 0.5.")] = None,
    time_scale: Annotated[float | None, Option(help="A factor on its second argument.")] = None,
    vjp: Annotated[bool, Option("--vjp", help="Add the Jacobian product that DPS needs.")] = False,
    credit: Annotated[str | None, Option(help="Whose data it was trained on.")] = None,
    as_json: Json = False,
) -> None:
    """Write a model as one ONNX file, checked against its source."""
    from proxedge.workflows.commands.inspect import describe_file

    _report(proxedge.export_model(**_given(context)), as_json, describe_file)


@app.command()
def init(
    scan: Annotated[Path, Argument(help="A scan, or a folder with a DICOM series.")],
    out: Annotated[Path | None, Option(help="A new TOML file. Default: print it.")] = None,
) -> None:
    """Write a commented protocol for a scan, to start from."""
    text = proxedge.init(scan, out=out)
    print(text.rstrip() if out is None else f"Wrote {out}")


@app.command()
def simulate(
    context: typer.Context,
    images: Images,
    protocol: Protocol,
    out: Out,
    seed: Seed = 0,
    lesions: Annotated[
        list[float] | None, Option("--lesion", help="Put in lesions of so many mm; repeatable.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make noisy scans of known images."""
    _wrote(proxedge.simulate(**_given(context)))


@app.command()
def reconstruct(
    context: typer.Context,
    scans: Annotated[list[Path], Argument(help="Scan files, or folders of them.")],
    protocol: Protocol,
    out: Out,
    calibration: Annotated[Path | None, Option(help="Certify the intervals with this.")] = None,
    device: Device = "auto",
    format: Format = None,
    seed: Seed = 0,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct scans. The same command resumes a run that was stopped."""
    with _lasting_objects():
        workflow = proxedge.reconstruct
    _wrote(workflow(**_given(context)))


@app.command()
def serve(
    context: typer.Context,
    protocol: Protocol,
    inbox: Annotated[Path, Option(help="The folder to watch. Scans are moved out of it.")],
    out: Annotated[Path, Option(help="The folder for results, scans, the log and the status.")],
    calibration: Annotated[Path | None, Option(help="Certify the intervals with this.")] = None,
    format: Annotated[
        FormatName | None,
        Option(case_sensitive=False, help="Written beside npz. Default: dicom with --send."),
    ] = None,
    settle: Annotated[float, Option(help="The seconds for which a scan must not grow.")] = 30,
    listen: Annotated[int | None, Option(help="A port on which to take DICOM.")] = None,
    send: Annotated[str | None, Option(help="An archive for results: AET@HOST:PORT.")] = None,
    series: Annotated[
        str | None, Option(help="Take only DICOM series whose description holds this text.")
    ] = None,
    host: Annotated[
        str,
        Option(help="The address to listen on. Beyond loopback, give --allow or --tls-callers."),
    ] = "127.0.0.1",
    title: Annotated[str, Option(help="This node's AE title.")] = "PROXEDGE",
    allow: Annotated[
        list[str] | None, Option(help="A caller's title, address or network; repeatable.")
    ] = None,
    reserve: Annotated[float, Option(help="Refuse scans when so few GiB are free.")] = 1,
    tls_certificate: Annotated[
        Path | None, Option(help="This node's. It listens with TLS.")
    ] = None,
    tls_key: Annotated[Path | None, Option(help="Its key, if that is in another file.")] = None,
    tls_callers: Annotated[
        Path | None, Option(help="The authority that must sign callers.")
    ] = None,
    tls_archive: Annotated[Path | None, Option(help="The archive's. It sends with TLS.")] = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Reconstruct what arrives in a folder or by DICOM, unattended."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        proxedge.serve(**_given(context))


@app.command()
def calibrate(
    context: typer.Context,
    inputs: Annotated[
        list[Path], Argument(help="Results; or, with --protocol, images or fully sampled scans.")
    ],
    epsilon: Annotated[float, Option(help="The share of pixels that intervals may miss.")],
    out: Annotated[Path, Option(help="The calibration file to write.")],
    delta: Annotated[
        float | None, Option(help="The chance that this calibration fails that promise.")
    ] = None,
    protocol: Annotated[
        Path | None, Option(help="Simulate or undersample the inputs, and reconstruct. Resumes.")
    ] = None,
    method: Annotated[str, Option(help="k-rcps, k-rcps-paper (as published) or rcps.")] = "k-rcps",
    groups: Annotated[int | None, Option(help="How many groups of pixels.")] = None,
    grouping: Annotated[
        str | None, Option(help="difficulty, segmentation, miss-rate, error or otsu.")
    ] = None,
    shift: Annotated[str | None, Option(help="add or scale.")] = None,
    bound: Annotated[str | None, Option(help="wsr, hoeffding-bentkus, hoeffding or crc.")] = None,
    region: Annotated[str | None, Option(help="body (the default for CT), mask or all.")] = None,
    tissues: Annotated[
        list[str] | None,
        Option("--tissue", help="Promise epsilon for bone, soft, lung, all, or a label, too."),
    ] = None,
    opt_subjects: Annotated[int | None, Option(help="How many subjects fit the groups.")] = None,
    one_subject_per_file: Annotated[
        bool, Option("--one-subject-per-file", help="For results that name no subject.")
    ] = False,
    work: Annotated[Path | None, Option(help="A folder for what --protocol makes.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only say what would be used, and how long it takes.")
    ] = False,
    device: Device = "auto",
    seed: Seed = 0,
    cluster: Cluster = None,
    slices: Annotated[
        int | None, Option(min=0, help="How many of each subject, or 0 for all. Default: 4.")
    ] = None,
    series: Annotated[str | None, Option(help="Use DICOM whose description holds this.")] = None,
    truth: Annotated[
        Path | None, Option(help="Full-dose series. The inputs are then real low-dose ones.")
    ] = None,
    match: Annotated[
        Path | None, Option(help="Real low-dose series of other patients, to fit the noise to.")
    ] = None,
    discs: Annotated[
        list[float] | None,
        Option("--disc", help="Certify means of discs of so many mm; repeatable."),
    ] = None,
    lesions: Annotated[
        bool, Option("--lesions", help="Certify those discs on inserted lesions too.")
    ] = False,
    organs: Annotated[bool, Option(help="Certify labels that enough subjects have.")] = True,
    ranges: Annotated[
        list[str] | None,
        Option("--range", help="LOW,HIGH in HU, for organs' shares. Default: fat and emphysema."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find intervals that keep a promise, from known truths."""
    from proxedge.workflows.calibration.summary import describe_certificate

    given: dict[str, Any] = _given(context) | {
        "ranges": [_numbers(x, "LOW,HIGH") for x in ranges or ()] or None
    }
    _report(proxedge.calibrate(**given), as_json, describe_certificate)


@app.command()
def apply(
    context: typer.Context,
    results: Results,
    calibration: Calibration,
    out: Out,
    format: Format = None,
    overwrite: Overwrite = False,
) -> None:
    """Give results their calibrated intervals, in any format."""
    _wrote(proxedge.apply(**_given(context)))


@app.command()
def measure(
    result: Annotated[Path, Argument(help="A result's .npz file.")],
    calibration: Calibration,
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="[CENTRES]")] = None,
    at: Annotated[
        list[str] | None, Option(help="A disc's centre, as SLICE,ROW,COLUMN from 0; repeatable.")
    ] = None,
    diameter: Annotated[float | None, Option(help="The discs' diameter in mm.")] = None,
    labels: Annotated[Path | None, Option(help="A label image, as NIfTI or npz.")] = None,
    as_json: Json = False,
    as_table: Annotated[bool, Option("--csv", help="Print CSV and nothing else.")] = False,
) -> None:
    """Give the mean of a disc or an organ, with its interval."""
    from proxedge.workflows.calibration.measuring import describe_measurements
    from proxedge.workflows.commands.measure import as_csv

    if as_json and as_table:
        raise proxedge.ProxedgeError("--json and --csv both say what to print. Keep one.")
    centres = [_numbers(text, "SLICE,ROW,COLUMN") for text in (*(at or ()), *(more or ()))]
    rows = proxedge.measure(
        result, calibration=calibration, at=centres, diameter=diameter, labels=labels
    )
    _report(rows, as_json, as_csv if as_table else describe_measurements)


@app.command()
def audit(results: Results, calibration: Calibration, as_json: Json = False) -> None:
    """Test a calibration on new subjects. Exits with 3 if it fails."""
    from proxedge.workflows.calibration.auditing import describe_audit

    found = proxedge.audit(results, calibration=calibration)
    _report(found, as_json, describe_audit)
    raise typer.Exit(0 if found["passed"] else 3)


@app.command()
def score(results: Results, as_json: Json = False) -> None:
    """Give RMSE, PSNR and SSIM against the truth."""
    from proxedge.workflows.commands.score import describe_score

    _report(proxedge.score(results), as_json, describe_score)


@app.command()
def quality(
    context: typer.Context,
    protocol: Protocol,
    series: Annotated[
        list[Path] | None, Argument(help="Scans of a uniform phantom. Default: simulate one.")
    ] = None,
    out: Annotated[Path | None, Option(help="An HTML page to write.")] = None,
    like: Annotated[
        Path | None, Option(help="Any scan, to simulate with its geometry or pixel size.")
    ] = None,
    dose: Annotated[
        float | None, Option(help="The share of routine dose. Default: the protocol's, or 0.25.")
    ] = None,
    noise: Annotated[
        float | None, Option(help="The noise in HU to simulate at routine dose. Default: 12.5.")
    ] = None,
    repeats: Annotated[
        int | None, Option(help="How many scans to simulate. Default: enough for 1000 lesions.")
    ] = None,
    device: Device = "auto",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Test a CT protocol's noise, resolution and detectability."""
    from proxedge.workflows.quality.wording import describe_quality

    _report(proxedge.quality(**_given(context)), as_json, describe_quality)
    if out and not as_json:
        _wrote([out])


@app.command()
def prior(
    images: Images,
    model: Annotated[str, Option(help="An LPN: a bundled name, or an ONNX file.")],
    tolerance: Annotated[float, Option(help="The inversion's relative residual.")] = 1e-4,
    steps: Annotated[int, Option(help="The most calls of the network for a slice.")] = 500,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Evaluate an LPN's regulariser R(x). Lower is likelier."""
    from proxedge.workflows.commands.prior import describe_prior

    entries = proxedge.prior(images, model=model, tolerance=tolerance, steps=steps, device=device)
    _report(entries, as_json, describe_prior)


@app.command()
def report(
    context: typer.Context,
    file: Annotated[Path, Argument(help="A result or a calibration.")],
    out: Annotated[Path, Option(help="The HTML page to write.")],
    scan: Annotated[Path | None, Option(help="The result's scan, to draw the residual.")] = None,
    slices: Annotated[
        str | None, Option(help="Picture only FIRST,LAST, from 0, and so in more detail.")
    ] = None,
    title: Annotated[str | None, Option(help="The page's heading. By default, an id.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML page about a result or a calibration."""
    ends = None if slices is None else _numbers(slices, "FIRST,LAST")
    given: dict[str, Any] = _given(context) | {"slices": ends}
    _wrote([proxedge.report(**given)])


@app.command()
def doctor(
    full: Annotated[
        bool,
        Option("--full", help="Also check each scanner and method against the CPU."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Say which devices work, and how to mend those that don't."""
    from proxedge.workflows.commands.doctor import describe_doctor

    found = proxedge.doctor(full=full)
    _report(found, as_json, describe_doctor)
    raise typer.Exit(not found["ok"])


@app.command()
def inspect(
    file: Annotated[str, Argument(help="Any file of proxedge's, or a bundled model's name.")],
    as_json: Json = False,
) -> None:
    """Describe a model, protocol, scan, result or calibration."""
    from proxedge.workflows.commands.inspect import describe_file

    _report(proxedge.inspect(file), as_json, describe_file)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: as_lines(f"Warning: {message}\n")
    try:
        app(prog_name="proxedge")
    except (proxedge.ProxedgeError, OSError) as error:
        sys.exit(as_lines(f"Error: {error}"))
    except MemoryError:
        sys.exit("Error: There is not enough memory. Free some, or use smaller images.")
