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
    help="Reconstruct CT and MRI with learned priors, and calibrate intervals that say how "
    "far to trust the image. To begin, run `proxedge demo`. Research software, not a "
    "medical device.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Images = Annotated[list[Path], Argument(help="Image files or DICOM series, or folders of them.")]
Results = Annotated[list[Path], Argument(help="Result files (.npz), or folders of them.")]
Protocol = Annotated[Path, Option(help="The protocol: a TOML file, such as `init` writes.")]
Calibration = Annotated[Path, Option(help="A calibration file, which `calibrate` writes.")]
Out = Annotated[
    Path, Option(help="The file to write, or a folder that gets one output for each input.")
]
Seed = Annotated[int, Option(min=0, help="The random seed. The same seed gives the same output.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "tensorrt", "webgpu"],
    Option(
        case_sensitive=False,
        help="Where to run. auto takes a GPU if one works, and otherwise the CPU.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Cluster = Annotated[
    str | None,
    Option(help="Share the work: a number of local workers, or a Dask scheduler's address."),
]
FormatName = StrEnum("FormatName", {name: name for name in WRITTEN})  # type: ignore[misc]
Format = Annotated[
    FormatName | None,
    Option(
        case_sensitive=False,
        help="The output's format. Default: from the suffix of --out, or else npz.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an existing output even if it is of another scan.")
]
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


def _wrote_results(paths: list[Path], calibration: Path | None) -> None:
    _wrote(paths)
    if calibration:
        from proxedge.workflows.verdict.summary import describe_verdicts

        print(describe_verdicts(paths))


def _version(wanted: bool) -> None:
    if wanted:
        print(f"proxedge {proxedge.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the figure and the other files.")] = Path(
        "proxedge-demo"
    ),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Run a demonstration that needs no data.

    It calibrates on phantoms, reconstructs a real CT slice, and draws a figure.
    """
    from proxedge.workflows.commands.demo import describe_demo

    _report(proxedge.demo(out=out, device=device), as_json, describe_demo)


@app.command()
def train(
    context: typer.Context,
    kind: Annotated[
        Literal["lpn", "diffusion", "refiner"],
        Argument(case_sensitive=False, help="The kind of model to train."),
    ],
    images: Images,
    out: Annotated[
        Path, Option(help="The checkpoint to write, which `export` turns into a model.")
    ],
    validation: Annotated[
        list[Path] | None,
        Option(help="Images to validate on; repeatable. Default: a tenth of the subjects."),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            help="Training steps. Default: 3000 for lpn, 20000 for diffusion, 5000 for refiner."
        ),
    ] = None,
    batch: Annotated[int, Option(help="The number of patches in each step.")] = 16,
    learning_rate: Annotated[
        float | None, Option(help="Default: 0.02 for lpn, 0.002 for diffusion, 0.001 for refiner.")
    ] = None,
    sigma: Annotated[
        float,
        Option(
            help="The noise level that an LPN learns to remove, as a share of the images' range. "
            "For CT, 0.03 is 60 HU."
        ),
    ] = 0.03,
    seed: Seed = 0,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], Option(case_sensitive=False, help="Where to train.")
    ] = "auto",
    bfloat16: Annotated[
        bool, Option("--bfloat16", help="Train in bfloat16, which is faster on recent processors.")
    ] = False,
    start_from: Annotated[
        Path | None, Option(help="A checkpoint whose weights to start from.")
    ] = None,
    protocol: Annotated[
        list[Path] | None,
        Option(help="For a refiner: a protocol whose results it learns to correct; repeatable."),
    ] = None,
    examples: Annotated[
        int | None,
        Option(
            help="For a refiner: how many scans of 128 pixels a side to simulate with each "
            "protocol. Larger images get fewer. Default: 600 in all."
        ),
    ] = None,
    network: Annotated[
        Literal["frame", "icnn"],
        Option(
            case_sensitive=False,
            help="An LPN's architecture: a tight frame, or the LPN authors' input-convex network.",
        ),
    ] = "frame",
    width: Annotated[
        int | None,
        Option(help="The network's number of channels. Default: 64 for lpn, and otherwise 32."),
    ] = None,
    patch: Annotated[
        int, Option(help="The side of a training patch in pixels, a multiple of 16.")
    ] = 64,
    channels: Annotated[int, Option(help="1 for grey images, or 3 for colour.")] = 1,
    rounds: Annotated[
        int | None,
        Option(
            help="For a refiner: how many times it returns to the data, such as 5. Default: it "
            "runs once."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a prior or a refiner on your own images.

    The prior is a learned proximal network (lpn) or a diffusion model. If training is interrupted,
    the same command resumes it.
    """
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
            help="A function that builds your network, as file.py:function or "
            "package.module:function. Or a checkpoint of `train` or of the LPN authors, a "
            "diffusers folder or Hub name, or a .pt2, TorchScript or ONNX file."
        ),
    ],
    out: Annotated[Path, Option(help="The ONNX file to write.")],
    weights: Annotated[
        Path | None,
        Option(
            help="The state dict to load into your network: a torch.save, .safetensors or .npz "
            "file."
        ),
    ] = None,
    weights_key: Annotated[
        str | None,
        Option(
            help="Which set of weights to use, if the file holds several. Default: the moving "
            "average (EMA)."
        ),
    ] = None,
    kind: Annotated[
        str | None,
        Option(help="lpn, denoiser or diffusion. Default: inferred from what the network returns."),
    ] = None,
    network_range: Annotated[
        Pair, Option(help="The lowest and highest value of its training images, such as -1 1.")
    ] = None,
    units: Annotated[
        str | None,
        Option(
            help="The images' units: HU, magnitude (no fixed scale, as in MRI) or image (the "
            "default)."
        ),
    ] = None,
    value_range: Annotated[
        Pair,
        Option(
            help="The values in those units for which the ends of --network-range stand, such as "
            "-1000 1000."
        ),
    ] = None,
    sigma: Annotated[
        float | None,
        Option(
            help="The standard deviation of the noise that an LPN or a denoiser removes, on the "
            "scale of --network-range."
        ),
    ] = None,
    channels: Annotated[
        int | None,
        Option(help="1 for grey images, or 3 for colour. Default: the first that works."),
    ] = None,
    tile: Annotated[
        tuple[int, int] | None,
        Option(
            help="The rows and columns, if the network takes only one size. Default: found by "
            "trying."
        ),
    ] = None,
    prediction: Annotated[
        str | None,
        Option(help="What a diffusion network returns: noise, v, clean, score, edm or edm-v."),
    ] = None,
    schedule: Annotated[
        str | None,
        Option(
            help="A diffusion network's noise schedule: vp-linear, vp-cosine, ve, or a file with "
            "each step's beta."
        ),
    ] = None,
    sigma_range: Annotated[
        Pair,
        Option(
            help="The lowest and highest noise level, for a network that takes the level as an "
            "input."
        ),
    ] = None,
    sigma_data: Annotated[
        float | None,
        Option(help="The data's standard deviation in EDM's preconditioning. Default: 0.5."),
    ] = None,
    time_scale: Annotated[
        float | None,
        Option(
            help="A factor on a diffusion network's time input, such as 0.001 for times from 0 to "
            "1."
        ),
    ] = None,
    vjp: Annotated[
        bool, Option("--vjp", help="Add the vector-Jacobian product, which the DPS sampler needs.")
    ] = False,
    credit: Annotated[
        str | None, Option(help="An acknowledgement of the training data, to store in the model.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Convert a trained network to one ONNX file.

    The file runs without PyTorch. It is written only if it gives the same answers as its source.
    """
    from proxedge.workflows.commands.inspect import describe_file

    _report(proxedge.export_model(**_given(context)), as_json, describe_file)


@app.command()
def init(
    scan: Annotated[Path, Argument(help="A scan, or a folder with a DICOM series.")],
    out: Annotated[
        Path | None, Option(help="The TOML file to create. Default: print the protocol.")
    ] = None,
) -> None:
    """Write a commented protocol that fits a scan.

    Confirm the lines marked CHECK, and fill in any marked NEEDED.
    """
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
        list[float] | None,
        Option("--lesion", help="Insert lesions of this diameter in mm, for `audit`; repeatable."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate noisy scans of known images.

    Each scan keeps its image as the truth, for `score`, `calibrate` and `audit`.
    """
    _wrote(proxedge.simulate(**_given(context)))


@app.command()
def reconstruct(
    context: typer.Context,
    scans: Annotated[
        list[Path], Argument(help="Raw scans, images or DICOM series, or folders of them.")
    ],
    protocol: Protocol,
    out: Out,
    calibration: Annotated[
        Path | None,
        Option(
            help="A calibration of this protocol, which gives the results guaranteed intervals."
        ),
    ] = None,
    device: Device = "auto",
    format: Format = None,
    seed: Seed = 0,
    cluster: Cluster = None,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct scans with a protocol.

    If the run is interrupted, the same command resumes it.
    """
    with _lasting_objects():
        workflow = proxedge.reconstruct
    _wrote_results(workflow(**_given(context)), calibration)


@app.command()
def serve(
    context: typer.Context,
    protocol: Protocol,
    inbox: Annotated[Path, Option(help="The folder to watch. Scans are moved out of it.")],
    out: Annotated[
        Path, Option(help="The folder for results, finished scans, the log and the status file.")
    ],
    calibration: Annotated[
        Path | None,
        Option(
            help="A calibration of this protocol, which gives the results guaranteed intervals."
        ),
    ] = None,
    format: Annotated[
        FormatName | None,
        Option(
            case_sensitive=False,
            help="A format to write as well as npz. Default: dicom if --send is given.",
        ),
    ] = None,
    settle: Annotated[
        float, Option(help="How many seconds a scan must stay unchanged to count as complete.")
    ] = 30,
    listen: Annotated[
        int | None, Option(help="The port on which to receive DICOM series (C-STORE).")
    ] = None,
    send: Annotated[
        str | None, Option(help="The DICOM archive to send results to, as AE_TITLE@HOST:PORT.")
    ] = None,
    series: Annotated[
        str | None, Option(help="Take only DICOM series whose description contains this text.")
    ] = None,
    host: Annotated[
        str,
        Option(
            help="The address to listen on. One that other computers can reach needs --allow or "
            "--tls-callers."
        ),
    ] = "127.0.0.1",
    title: Annotated[
        str, Option(help="The AE title with which this service calls the archive.")
    ] = "PROXEDGE",
    allow: Annotated[
        list[str] | None,
        Option(help="Accept only callers with this AE title, IP address or network; repeatable."),
    ] = None,
    reserve: Annotated[
        float, Option(help="Refuse new scans when the disk has less than this many GiB free.")
    ] = 1,
    tls_certificate: Annotated[
        Path | None, Option(help="This service's certificate (PEM). With it, callers must use TLS.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(help="The certificate's private key, if it is in a separate file.")
    ] = None,
    tls_callers: Annotated[
        Path | None,
        Option(
            help="A certificate authority (PEM) that must have signed each caller's certificate."
        ),
    ] = None,
    tls_archive: Annotated[
        Path | None,
        Option(
            help="The certificate authority (PEM) that signed the archive's certificate. With it, "
            "results are sent by TLS."
        ),
    ] = None,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Reconstruct scans unattended, as they arrive.

    Scans come through a folder or over the DICOM network. It runs until it is stopped.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        proxedge.serve(**_given(context))


@app.command()
def calibrate(
    context: typer.Context,
    inputs: Annotated[
        list[Path],
        Argument(
            help="With --protocol: images, DICOM series or fully sampled scans. Without it: "
            "results that hold their truth."
        ),
    ],
    epsilon: Annotated[
        float,
        Option(
            help="The greatest share of pixels whose truth the intervals may miss, on average, "
            "such as 0.1."
        ),
    ],
    out: Annotated[Path, Option(help="The calibration file to write.")],
    delta: Annotated[
        float | None,
        Option(
            help="The greatest chance that the calibration breaks that promise: 0.1 gives 90% "
            "confidence. Required unless --bound is crc."
        ),
    ] = None,
    protocol: Annotated[
        Path | None,
        Option(
            help="The protocol to calibrate. Scans are simulated or undersampled from the inputs, "
            "and reconstructed with it."
        ),
    ] = None,
    method: Annotated[
        str,
        Option(help="k-rcps, k-rcps-paper (exactly as published), or rcps (one group of pixels)."),
    ] = "k-rcps",
    groups: Annotated[
        int | None,
        Option(help="The number of groups of pixels, each of which is widened by its own amount."),
    ] = None,
    grouping: Annotated[
        str | None,
        Option(help="How pixels are grouped: difficulty, segmentation, miss-rate, error or otsu."),
    ] = None,
    shift: Annotated[
        str | None,
        Option(help="How intervals are widened: add (a constant) or scale (by a factor)."),
    ] = None,
    bound: Annotated[
        str | None,
        Option(
            help="The confidence bound on the miss rate: wsr, hoeffding-bentkus or hoeffding. Or "
            "crc, which needs the fewest subjects but holds only on average over "
            "calibrations."
        ),
    ] = None,
    region: Annotated[
        str | None,
        Option(
            help="The pixels that the guarantee counts: body (the default for CT), mask (each "
            "result's own) or all."
        ),
    ] = None,
    tissues: Annotated[
        list[str] | None,
        Option(
            "--tissue",
            help="Make the same promise for one tissue: bone, soft, lung, all (those three) or a "
            "label's number; repeatable.",
        ),
    ] = None,
    opt_subjects: Annotated[
        int | None, Option(help="How many of the subjects are set aside to fit the groups.")
    ] = None,
    one_subject_per_file: Annotated[
        bool,
        Option(
            "--one-subject-per-file",
            help="Count each file that names no subject as a different subject.",
        ),
    ] = False,
    work: Annotated[
        Path | None,
        Option(help="The folder for the intermediate scans and results. Default: beside --out."),
    ] = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Only list what would be used, count the subjects and estimate the time.",
        ),
    ] = False,
    device: Device = "auto",
    seed: Seed = 0,
    cluster: Cluster = None,
    slices: Annotated[
        int | None,
        Option(min=0, help="How many slices to draw from each subject, or 0 for all. Default: 4."),
    ] = None,
    series: Annotated[
        str | None, Option(help="Use only DICOM series whose description contains this text.")
    ] = None,
    truth: Annotated[
        Path | None,
        Option(
            help="A folder of the same patients' full-dose series. The inputs are then their real "
            "low-dose series."
        ),
    ] = None,
    match: Annotated[
        Path | None,
        Option(
            help="A folder of other patients' real low-dose CT series. The simulated noise is "
            "fitted to them, so that real scans are covered."
        ),
    ] = None,
    discs: Annotated[
        list[float] | None,
        Option(
            "--disc",
            help="Also give intervals for the mean of a disc of this diameter in mm; repeatable.",
        ),
    ] = None,
    lesions: Annotated[
        bool,
        Option(
            "--lesions", help="Make the discs' intervals hold on lesions too, by inserting some."
        ),
    ] = False,
    organs: Annotated[
        bool,
        Option(
            help="Also give intervals for the mean of each labelled organ that enough subjects "
            "have."
        ),
    ] = True,
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range",
            help="LOW,HIGH in HU. Also give intervals for the share of each organ in this range; "
            "repeatable. Default: the ranges of fat and emphysema.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Calibrate intervals on subjects whose truth is known.

    With probability at least 1 - delta, the intervals then miss at most a share epsilon of the
    pixels, on average over new subjects like these. If the run is interrupted, the same command
    resumes it.
    """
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
    """Add calibrated intervals to existing results."""
    _wrote_results(proxedge.apply(**_given(context)), calibration)


@app.command()
def measure(
    result: Annotated[Path, Argument(help="A result's .npz file.")],
    calibration: Calibration,
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="[CENTRES]")] = None,
    at: Annotated[
        list[str] | None,
        Option(help="A disc's centre as SLICE,ROW,COLUMN, counted from 0; repeatable."),
    ] = None,
    diameter: Annotated[
        float | None,
        Option(help="The discs' diameter in mm, which the calibration must have had as --disc."),
    ] = None,
    labels: Annotated[
        Path | None,
        Option(help="Measure the organs in this label image: NIfTI, a DICOM segmentation or npz."),
    ] = None,
    as_json: Json = False,
    as_table: Annotated[bool, Option("--csv", help="Print CSV and nothing else.")] = False,
) -> None:
    """Measure the mean of a disc or an organ, with its interval."""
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
    """Test a calibration on new subjects whose truth is known.

    It exits with 3 if the intervals clearly miss more than was promised, or if a subject is not
    new.
    """
    from proxedge.workflows.calibration.auditing import describe_audit

    found = proxedge.audit(results, calibration=calibration)
    _report(found, as_json, describe_audit)
    raise typer.Exit(0 if found["passed"] else 3)


@app.command()
def score(results: Results, as_json: Json = False) -> None:
    """Compare results with their truth: RMSE, PSNR and SSIM."""
    from proxedge.workflows.commands.score import describe_score

    _report(proxedge.score(results), as_json, describe_score)


@app.command()
def quality(
    context: typer.Context,
    protocol: Protocol,
    series: Annotated[
        list[Path] | None,
        Argument(help="Your own scans of a uniform phantom. Default: simulate a phantom."),
    ] = None,
    out: Annotated[Path | None, Option(help="The HTML report to write.")] = None,
    like: Annotated[
        Path | None,
        Option(
            help="A scan whose geometry and pixel size the simulation takes, where the protocol "
            "leaves them out."
        ),
    ] = None,
    dose: Annotated[
        float | None,
        Option(
            help="The protocol's dose as a share of the routine dose. Default: its dose key, or "
            "0.25."
        ),
    ] = None,
    noise: Annotated[
        float | None,
        Option(help="The noise of a routine-dose image in HU, for the simulation. Default: 12.5."),
    ] = None,
    repeats: Annotated[
        int | None,
        Option(
            help="How many scans to simulate. More give smaller standard errors. Default: from 8 "
            "to 48."
        ),
    ] = None,
    device: Device = "auto",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Measure a CT protocol's image quality on a phantom.

    It reports CT numbers, noise, resolution and the detectability of a faint lesion, beside those
    of the direct reconstruction.
    """
    from proxedge.workflows.quality.wording import describe_quality

    _report(proxedge.quality(**_given(context)), as_json, describe_quality)
    if out and not as_json:
        _wrote([out])


@app.command()
def prior(
    images: Images,
    model: Annotated[
        str,
        Option(help="A learned proximal network: a bundled name, such as ct-lpn, or an ONNX file."),
    ],
    tolerance: Annotated[
        float, Option(help="The network is inverted until the relative residual is below this.")
    ] = 1e-4,
    steps: Annotated[int, Option(help="The greatest number of network calls for one slice.")] = 500,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Evaluate a learned regulariser R(x) on images.

    A lower value means that the model finds the image more likely.
    """
    from proxedge.workflows.commands.prior import describe_prior

    entries = proxedge.prior(images, model=model, tolerance=tolerance, steps=steps, device=device)
    _report(entries, as_json, describe_prior)


@app.command()
def report(
    context: typer.Context,
    file: Annotated[Path, Argument(help="A result's or a calibration's .npz file.")],
    out: Annotated[Path, Option(help="The HTML page to write.")],
    scan: Annotated[
        Path | None,
        Option(help="The scan that the result came from. The page then also shows the residual."),
    ] = None,
    slices: Annotated[
        str | None,
        Option(
            help="Show only the slices FIRST,LAST, counted from 0. Fewer are shown in more detail."
        ),
    ] = None,
    title: Annotated[
        str | None, Option(help="The page's heading. Default: an ID that names no patient.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an offline web page about a result or a calibration."""
    ends = None if slices is None else _numbers(slices, "FIRST,LAST")
    given: dict[str, Any] = _given(context) | {"slices": ends}
    _wrote([proxedge.report(**given)])


@app.command()
def doctor(
    full: Annotated[
        bool,
        Option(
            "--full",
            help="Also check that every scanner and method gives the CPU's result on each GPU.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Check which devices work, and say how to mend the others."""
    from proxedge.workflows.commands.doctor import describe_doctor

    found = proxedge.doctor(full=full)
    _report(found, as_json, describe_doctor)
    raise typer.Exit(not found["ok"])


@app.command()
def inspect(
    file: Annotated[
        str, Argument(help="The file or DICOM folder to describe, or a bundled model's name.")
    ],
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
