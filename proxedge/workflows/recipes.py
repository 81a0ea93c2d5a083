"""Protocols, models and calibrations, given as files or as the objects themselves."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from proxedge.calib import Calibration
from proxedge.errors import ProxedgeError
from proxedge.files.native.calibrations import as_stored, read_calibration, write_calibration
from proxedge.files.native.models import model_path, read_model
from proxedge.files.native.protocols import read_protocol
from proxedge.files.raw.scans import read_trajectory
from proxedge.files.replacing import is_calibration, refuse_replacing
from proxedge.runtime.imaging.blur import Blur
from proxedge.runtime.models.model import Model
from proxedge.runtime.mri.noncartesian import NonCartesian
from proxedge.runtime.mri.trajectories import Trajectory
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.paths import PathLike, as_path

ProtocolLike: TypeAlias = Protocol | PathLike | Mapping[str, Any]
"""A protocol, its file, or its tables as a dict."""
ModelLike: TypeAlias = Model | PathLike
"""A model, its file, or a bundled model's name."""
CalibrationLike: TypeAlias = Calibration | PathLike


def load_model(model: ModelLike, folder: Path = Path()) -> Model:
    """Load a bundled model by its name, or an ONNX file by its path relative to `folder`."""
    if isinstance(model, Model):
        return model
    return read_model(model_path(str(as_path(model, "model")), folder))


def load_calibration(calibration: CalibrationLike) -> Calibration:
    """Read a calibration's file, and check that it is as it was written."""
    if isinstance(calibration, Calibration):
        return as_stored(calibration)
    return read_calibration(as_path(calibration, "calibration"))


def save_calibration(calibration: Calibration, out: PathLike) -> Path:
    """Write a calibration, such as one from `proxedge.calib.calibrate`, and return its path."""
    refuse_replacing(path := as_path(out, "output"), "calibration", is_calibration)
    write_calibration(path, calibration)
    return path


def load_protocol(protocol: ProtocolLike) -> Protocol:
    """Read and check a protocol, from a TOML file or a dict of its tables.

    A blur kernel or a k-space trajectory that it names is read too.
    """
    if isinstance(protocol, Protocol):
        loaded = protocol
    elif isinstance(protocol, Mapping):
        loaded = Protocol.from_tables(protocol)
    else:
        loaded = read_protocol(as_path(protocol, "protocol"))
    if isinstance(loaded.scanner, Blur) and isinstance(name := loaded.scanner.kernel, str):
        kernel = _read_kernel(_named_in(protocol, name, "kernel"))
        table = dict(loaded.scanner.model_dump(exclude_unset=True), kernel=kernel)
        loaded = replace(loaded, scanner=Protocol.from_tables({"scanner": table}).scanner)
    if isinstance(loaded.scanner, NonCartesian) and isinstance(loaded.scanner.trajectory, str):
        points = read_trajectory(_named_in(protocol, loaded.scanner.trajectory, "trajectory"))
        loaded = replace(loaded, scanner=loaded.scanner.replace(trajectory=Trajectory.of(points)))
    return loaded


def load_recipe(protocol: ProtocolLike) -> Protocol:
    """As `load_protocol`, holding the models that it names too."""
    loaded = load_protocol(protocol)
    models = {key: load_model(x, _folder_of(protocol)) for key, x in loaded.method.models.items()}
    return replace(loaded, method=loaded.method.replace(**models))


def _folder_of(protocol: ProtocolLike) -> Path:
    is_file = not isinstance(protocol, Protocol | Mapping)
    return as_path(protocol, "protocol").parent if is_file else Path()


def _named_in(protocol: ProtocolLike, name: str, what: str) -> Path:
    path = _folder_of(protocol) / as_path(name.replace("\\", "/"), what)
    if not path.is_file():
        raise ProxedgeError(f"The {what}'s file {path} does not exist. Check the path.")
    return path


def _read_kernel(path: Path) -> np.ndarray:
    from proxedge.files.images.opening import read_images

    if path.suffix.lower() in (".txt", ".csv"):
        try:
            text = path.read_text("utf-8-sig")
            return np.loadtxt(text.replace(",", " ").splitlines(), ndmin=2)
        except ValueError as error:
            raise ProxedgeError(
                f"The kernel in {path} cannot be read ({error}). Write a row of numbers a line, "
                "with spaces or commas between them."
            ) from None
    values = read_images(path).values
    if values.shape[:-2] != (1,):
        raise ProxedgeError(f"{path} has shape {values.shape}. Save one grey image as the kernel.")
    return values[0]


def model_facts(model: Model) -> dict[str, Any]:
    """What `inspect` and `export` report of a model."""
    manifest = model.manifest.model_dump(mode="json", exclude={"probe"}, exclude_none=True)
    if model.manifest.kind == "lpn":
        manifest["unproven"] = model.manifest.unproven()
    return {"file": "model", **manifest, "digest": model.digest(), "bytes": len(model.to_bytes())}
