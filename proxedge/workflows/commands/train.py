"""`proxedge train`: from image files to a checkpoint."""

import hashlib
import json
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from proxedge.calib.risk.subjects import slice_digests
from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.files.images.opening import Images, read_images
from proxedge.files.subjects import with_pseudonyms
from proxedge.runtime.refining import range_of
from proxedge.runtime.units import Scale, scale_of
from proxedge.workflows.batch.inputs import image_inputs
from proxedge.workflows.batch.paths import PathLike, Paths
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.examples import Subjects, examples_of, solver_of
from proxedge.workflows.recipes import ProtocolLike, load_recipe
from proxedge.workflows.requirements import require_extra
from proxedge.workflows.round_examples import round_examples_of
from proxedge.workflows.training_log import Row, write_log

_DEFAULTS = {"lpn": (3000, 0.02), "diffusion": (20000, 0.002), "refiner": (5000, 0.001)}
"""Steps, and the learning rate."""
_ICNN_LEARNING_RATE = 0.001
_SAVE_EVERY_S, _LOG_ROWS = 30, 100
_EXAMPLES, _VALIDATED_EVERY = 600, 4


def _read_subjects(paths: Paths, channels: int) -> dict[str, list[Images]]:
    subjects = defaultdict(list)
    for source in image_inputs(paths):
        images = read_images(source)
        values = np.asarray(images.values)
        if channels == 3 and values.ndim != 4:
            raise ProxedgeError(f"{source} is grey. Give colour images, or leave out --channels 3.")
        # A model with one channel learns from each plane of a colour image.
        slices = replace(images, values=values.reshape(-1, *values.shape[-2:]))
        subjects[images.subject or str(source)].append(slices)
    return dict(sorted(subjects.items()))


def _split(
    images: Paths, validation: Paths | None, seed: int, channels: int
) -> tuple[Subjects, Subjects, dict[str, Any]]:
    """Training and validation subjects, and the model's description of them."""
    training = _read_subjects(images, channels)
    if validation:
        held_out = _read_subjects(validation, channels)
    else:
        names = np.random.default_rng(seed).permutation(list(training)).tolist()
        held_out = {name: training[name] for name in sorted(names[: max(1, len(names) // 10)])}
    training = {name: stacks for name, stacks in training.items() if name not in held_out}
    if not training:
        raise ProxedgeError(
            "No subject is left to train on after the validation subjects are set aside. Give the "
            "images of at least two subjects, one file each."
        )
    files = [[file for each in side.values() for file in each] for side in (training, held_out)]
    units = sorted({file.units for side in files for file in side})
    if len(units) > 1:
        raise ProxedgeError(f"The images mix units ({', '.join(units)}). Train on one kind.")
    data: dict[str, Any] = {
        "units": units[0],
        "training_subjects": list(training),
        "validation_subjects": list(held_out),
        "training_slices": sorted(f"{d:016x}" for f in files[0] for d in slice_digests(f.values)),
    }
    if units == ["image"]:
        data["peak"] = max(float(file.values.max()) for file in files[0]) or 1.0
    digest = hashlib.sha256()
    for stack in _working(training, data):
        digest.update(stack.tobytes())
    return training, held_out, data | {"digest": digest.hexdigest()}


def _working(subjects: Subjects, data: dict[str, Any]) -> list[np.ndarray]:
    shared = Scale(0.0, data["peak"]) if "peak" in data else None
    files = (file for own in subjects.values() for file in own)
    return [(shared or scale_of(file.values, file.units)).to_working(file.values) for file in files]


def _refiner_examples(
    protocols: Sequence[ProtocolLike],
    sides: Sequence[Subjects],
    data: dict[str, Any],
    count: int,
    seed: int,
    folder: Path,
    rounds: int | None,
) -> tuple[list[Any], list[Any], dict[str, Any]]:
    """Training and validation examples, and the description with their range."""
    solvers = [solver_of(load_recipe(each), rounds) for each in protocols]
    make = round_examples_of if rounds else examples_of
    training: list[Any] = []
    held_out: list[Any] = []
    met = []
    for index, solver in enumerate(progress(solvers, "Making examples", "protocols")):
        key = json.dumps(
            [data["digest"], data["validation_subjects"], seed, index, *filter(None, [rounds])]
        )
        group = make(solver, sides[0], count, key, folder)
        training += group.items
        met += group.met
        if index % _VALIDATED_EVERY == 0:
            held_out += make(solver, sides[1], -(-count // 4), f"{key} held out", folder).items
    described = {"examples": len(met), "protocols": len(solvers), "range": range_of(met)}
    return training, held_out, data | described


def train(
    kind: Literal["lpn", "diffusion", "refiner"],
    images: Paths,
    *,
    out: PathLike,
    validation: Paths | None = None,
    steps: int | None = None,
    batch: int = 16,
    learning_rate: float | None = None,
    sigma: float = 0.03,
    seed: int = 0,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    bfloat16: bool = False,
    start_from: PathLike | None = None,
    protocol: ProtocolLike | Sequence[ProtocolLike] | None = None,
    examples: int | None = None,
    network: Literal["frame", "icnn"] = "frame",
    width: int | None = None,
    patch: int = 64,
    channels: int = 1,
    rounds: int | None = None,
) -> dict[str, Any]:
    """Train a model, write the checkpoint that `export_model` takes, and return a summary.

    The checkpoint is saved as training goes, and an interrupted call resumes when it is repeated. A
    log of the loss and the validation score, and its plot, are kept beside the checkpoint. The
    arguments that are not listed here are the options of `proxedge train`.

    Args:
        images: Image files or DICOM series, or folders of them, all in the same units.
        validation: Images to validate on. By default a tenth of the subjects is held out.
        protocol: For a refiner, the protocols whose results it learns to correct.
        examples: For a refiner, how many scans of 128² to simulate with each protocol. Larger
            images get fewer. They are kept in a folder beside `out` until training ends.
        network: An LPN's architecture: a tight frame, or the LPN authors' input-convex network.
        width: The number of an LPN's groups or hidden channels, or of a U-Net's first channels.
        patch: The side of a training patch in pixels.
        rounds: How many times a refiner returns to the data. A batch then holds whole images, with
            about as many pixels as its patches would have had.
    """
    require_extra("export", "Training", "torch")
    from proxedge.export.training.checkpoints import read_checkpoint, write_checkpoint
    from proxedge.export.training.loop import Trainer
    from proxedge.export.training.recipes import Recipe
    from proxedge.export.training.rounds import RoundTrainer

    if kind not in _DEFAULTS:
        raise ProxedgeError(f"Cannot train a '{kind}'. Choose lpn, diffusion or refiner.")
    several: Any = protocol if isinstance(protocol, list | tuple) else [protocol]
    protocols = [each for each in several if each is not None]
    if (kind == "refiner") != bool(protocols) or (examples is not None and not protocols):
        raise ProxedgeError(
            "A refiner needs --protocol, and no other kind of model takes --protocol or "
            "--examples. Add or remove them."
        )
    count = -(-_EXAMPLES // max(len(protocols), 1)) if examples is None else examples
    steps = _DEFAULTS[kind][0] if steps is None else steps
    usual_rate = _ICNN_LEARNING_RATE if network == "icnn" else _DEFAULTS[kind][1]
    learning_rate = usual_rate if learning_rate is None else learning_rate
    if not (min(steps, batch, count) > 0 and learning_rate > 0 and 0 <= seed < 2**63):
        raise ProxedgeError(
            "Give positive values for --steps, --batch, --examples and --learning-rate, and a "
            "--seed from 0 to 2⁶³ − 1."
        )
    if not 0 < sigma <= 1:
        raise ProxedgeError(
            f"--sigma {sigma:g} is not between 0 and 1. Give the noise as a share of the images' "
            "range: 0.03 is 60 HU."
        )
    out = Path(out).expanduser()
    if out.is_dir() or out.suffix.lower() in (".onnx", ".npz", ".safetensors", ".py"):
        raise ProxedgeError(
            f"--out {out} cannot be a checkpoint. Name a .pt file, from which `proxedge export` "
            "then makes the model."
        )
    recipe = Recipe(
        kind,
        steps,
        batch,
        learning_rate,
        seed,
        sigma,
        bfloat16,
        network,
        width,
        patch,
        channels,
        rounds,
    )
    *sides, data = _split(images, validation, seed, channels)
    start = None if start_from is None else read_checkpoint(Path(start_from).expanduser())
    kinds = (kind, "diffusion") if kind == "refiner" else (kind,)
    if start and (start["recipe"]["kind"] not in kinds or start["data"]["units"] != data["units"]):
        raise ProxedgeError(
            f"{start_from} is not a {kind} for {data['units']} images. Start from one that is."
        )
    work = out.with_name(f".{out.name}.examples")
    if protocols:
        training, held_out, data = _refiner_examples(
            protocols, sides, data, count, seed, work, rounds
        )
    else:
        training, held_out = (
            [x.reshape(-1, channels, *x.shape[1:]) for x in _working(side, data)] for side in sides
        )
    trainer = (RoundTrainer if rounds else Trainer)(recipe, training, held_out, device)

    earlier: list[dict[str, Any]] = []
    log: list[Row] = []
    if start:
        trainer.start_from(start["weights"])
        earlier = [*start["earlier"], {key: start[key] for key in ("recipe", "step", "data")}]
    origin = with_pseudonyms({"data": data, "earlier": earlier})
    # A run that saved no step, such as one that diverged at once, holds nothing to keep.
    if out.exists() and (saved := read_checkpoint(out))["step"]:
        before = with_pseudonyms({"data": saved["data"], "earlier": saved["earlier"]})
        if (saved["recipe"], before) != (recipe.stored(), origin):
            raise ProxedgeError(
                f"{out} holds a run with other images or settings, or under another site's key. "
                f"Choose another --out, and add --start-from {out} to build on its weights."
            )
        trainer.restore(saved)
        log = saved.get("log", [])

    def save() -> float:
        psnr = trainer.validate()
        with atomic_write(out) as stream:
            described = {**origin, "validation_psnr": psnr, "log": log}
            write_checkpoint(stream, trainer.state() | described)
        if log:
            write_log(out, log, "Gain (dB)" if kind == "refiner" else "Validation PSNR (dB)")
        return psnr

    psnr, saved_at = save(), time.monotonic()
    with progress(None, f"Training {kind}", "step", total=steps) as bar:
        bar.n = bar.last_print_n = bar.initial = trainer.step
        losses = []
        for loss in trainer.run():
            losses.append(loss)
            if trainer.step % max(10, steps // _LOG_ROWS) == 0 or trainer.step == steps:
                log.append((trainer.step, float(np.mean(losses)), trainer.validate()))
                losses.clear()
            if trainer.step == steps or time.monotonic() - saved_at > _SAVE_EVERY_S:
                psnr, saved_at = save(), time.monotonic()
                bar.set_postfix_str(f"validation {psnr:.2f} dB", refresh=False)
            bar.update()
    shutil.rmtree(work, ignore_errors=True)
    return {
        "checkpoint": str(out),
        "steps": steps,
        "device": trainer.device.type,
        "training_subjects": len(data["training_subjects"]),
        "validation_subjects": len(data["validation_subjects"]),
        "validation_psnr": psnr,
    }
