"""`proxedge train`: from image files to a checkpoint."""

import hashlib
import time
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from proxedge.calib.risk.subjects import slice_digests
from proxedge.errors import ProxedgeError
from proxedge.files.atomic import atomic_write
from proxedge.files.images.opening import Images, read_images
from proxedge.runtime.units import Scale, scale_of
from proxedge.workflows.batch.inputs import image_inputs
from proxedge.workflows.batch.paths import PathLike, Paths
from proxedge.workflows.batch.progress import progress
from proxedge.workflows.requirements import require_torch

_DEFAULTS = {"lpn": (3000, 0.02), "diffusion": (20000, 0.002)}  # steps, learning rate
_SAVE_EVERY_S = 30


def _read_subjects(paths: Paths) -> dict[str, list[Images]]:
    subjects = defaultdict(list)
    for source in image_inputs(paths):
        images = read_images(source)
        values = np.asarray(images.values)
        # A model has one channel, so it learns from each plane of a colour image.
        planes = replace(images, values=values.reshape(-1, *values.shape[-2:]))
        subjects[images.subject or str(source)].append(planes)
    return dict(sorted(subjects.items()))


def _split(
    images: Paths, validation: Paths | None, seed: int
) -> tuple[list[np.ndarray], list[np.ndarray], dict[str, Any]]:
    """Training and validation stacks on the working scale, and the model's description of them."""
    training = _read_subjects(images)
    if validation:
        held_out = _read_subjects(validation)
    else:
        names = np.random.default_rng(seed).permutation(list(training)).tolist()
        held_out = {name: training[name] for name in sorted(names[: max(1, len(names) // 10)])}
    training = {name: stacks for name, stacks in training.items() if name not in held_out}
    if not training:
        raise ProxedgeError(
            "No subject is left to train on once validation has its own. Give the images of at "
            "least two subjects, one file each."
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
    shared = None
    if units == ["image"]:
        data["peak"] = max(float(file.values.max()) for file in files[0]) or 1.0
        shared = Scale(0.0, data["peak"])
    stacks, held_out_stacks = (
        [(shared or scale_of(file.values, file.units)).to_working(file.values) for file in side]
        for side in files
    )
    digest = hashlib.sha256()
    for stack in stacks:
        digest.update(stack.tobytes())
    return stacks, held_out_stacks, data | {"digest": digest.hexdigest()}


def train(
    kind: Literal["lpn", "diffusion"],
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
) -> dict[str, Any]:
    """Train a model on image files, and write the checkpoint that `export` takes.

    A tenth of the subjects is held out unless `validation` names others. The checkpoint is saved
    as training goes, and the same call resumes from it. Returns a summary of the run.
    """
    require_torch()
    from proxedge.export.checkpoints import read_checkpoint, write_checkpoint
    from proxedge.export.training import Recipe, Trainer

    if kind not in _DEFAULTS:
        raise ProxedgeError(f"Cannot train a '{kind}'. Choose lpn or diffusion.")
    steps = _DEFAULTS[kind][0] if steps is None else steps
    learning_rate = _DEFAULTS[kind][1] if learning_rate is None else learning_rate
    if not (steps > 0 and batch > 0 and learning_rate > 0 and 0 <= seed < 2**63):
        raise ProxedgeError("Give a positive steps, batch and learning rate, and 0 ≤ seed < 2⁶³.")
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
    recipe = Recipe(kind, steps, batch, learning_rate, seed, sigma, bfloat16)
    training, held_out, data = _split(images, validation, seed)
    trainer = Trainer(recipe, training, held_out, device)

    earlier: list[dict[str, Any]] = []
    if start_from is not None:
        start = read_checkpoint(Path(start_from).expanduser())
        if (start["recipe"]["kind"], start["data"]["units"]) != (kind, data["units"]):
            raise ProxedgeError(
                f"{start_from} is not a {kind} for {data['units']} images. Start from one that is."
            )
        trainer.start_from(start["weights"])
        earlier = [*start["earlier"], {key: start[key] for key in ("recipe", "step", "data")}]
    # A run that saved no step, such as one that diverged at once, holds nothing to keep.
    if out.exists() and (saved := read_checkpoint(out))["step"]:
        if (saved["recipe"], saved["data"], saved["earlier"]) != (asdict(recipe), data, earlier):
            raise ProxedgeError(
                f"{out} holds a run with other images or settings. Choose another --out, and add "
                f"--start-from {out} to build on its weights."
            )
        trainer.restore(saved)

    def save() -> float:
        psnr = trainer.validate()
        with atomic_write(out) as stream:
            described = {"data": data, "earlier": earlier, "validation_psnr": psnr}
            write_checkpoint(stream, trainer.state() | described)
        return psnr

    psnr, saved_at = save(), time.monotonic()
    with progress(None, f"Training {kind}", "step", total=steps) as bar:
        bar.n = bar.last_print_n = bar.initial = trainer.step
        for _ in trainer.run():
            if trainer.step == steps or time.monotonic() - saved_at > _SAVE_EVERY_S:
                psnr, saved_at = save(), time.monotonic()
                bar.set_postfix_str(f"validation {psnr:.2f} dB", refresh=False)
            bar.update()
    return {
        "checkpoint": str(out),
        "steps": steps,
        "device": trainer.device.type,
        "training_subjects": len(data["training_subjects"]),
        "validation_subjects": len(data["validation_subjects"]),
        "validation_psnr": psnr,
    }
