"""NIfTI. A slice is a plane of the file's first two axes, turned to lie as it would in DICOM."""

import gzip
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.imageglobals import LoggingOutputSuppressor
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation, ornt_transform

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.images import nifti_voxels
from proxedge.files.images.slices import (
    AIR_HU,
    Images,
    check_shape,
    finite,
    guess_units,
    stated_by,
    with_units_guessed,
)
from proxedge.files.layers import LABEL, Layer, planes_of
from proxedge.files.stored import reading
from proxedge.files.volumes import Volume, as_volume, parts_of, stem_of
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

_TO_DICOM = np.diag([-1.0, -1, 1, 1])  # NIfTI's x runs to the right, and its y to the front
_MILLIMETRES = {1: 1e3, 3: 1e-3}  # by the code of the unit: a metre, a micron
_UNTURNED = np.array([[0, 1], [1, 1], [2, 1]])
_MAX_SLICES = 2**15 - 1
_SCANNER, _ALIGNED = 1, 2


def _loaded(path: Path) -> Any:
    """nibabel mends a loose header, and would log that as if it were the user's mistake."""
    with reading(path, "NIfTI"), LoggingOutputSuppressor():
        image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise ProxedgeError(f"{path} is CIFTI, which holds no grid of voxels. Save a volume.")
    return image


def _sides(image: Any) -> tuple[tuple[int, ...], int, int]:
    """The three sides of a volume, the volumes, and the channels: a fifth axis of 3 is colour."""
    size = (*image.shape, 1, 1, 1, 1)
    channels = 3 if size[4] == 3 == math.prod(size[4:]) else 1
    return size[:3], math.prod(size[3:]) // channels, channels


def volumes_in(path: Path) -> list[Volume]:
    sides, count, _ = _sides(_loaded(path))
    check_shape((sides[2] * count, *sides[:2]), path)
    return parts_of(as_volume(path), count)


def open_headers(volume: Volume) -> Images[Stack]:
    """The sform places a file if it has one, and else the qform."""
    (path,) = volume.files
    image = _loaded(path)
    header, (sides, count, channels) = image.header, _sides(image)
    space = int(header["sform_code"] or header["qform_code"])
    matrix = _matrix(image, path)
    turn = _turn(matrix) if space else _UNTURNED
    matrix = matrix @ inv_ornt_aff(turn, sides)
    columns, rows = sides[1::-1] if turn[0, 0] else sides[:2]
    colour = channels == 3 or image.get_data_dtype().names is not None
    shape = (sides[2], 3, rows, columns) if colour else (sides[2], rows, columns)
    check_shape(shape, volume)
    starts = [sides[2] * (volume.number - 1 + count * channel) for channel in range(channels)]
    planes = np.tile(matrix[:3, [3, 0, 1]].T, (sides[2], 1, 1))
    planes[:, 0] += np.arange(sides[2])[:, None] * matrix[:3, 2]
    thickness = float(abs(matrix[:3, 2] @ geometry.normal(planes[0])))
    source: dict[str, Any] = {"size": [rows, columns], "thickness": thickness}
    if space:
        source |= {"planes": planes.tolist(), "turn": turn.tolist(), "space": space}
    else:
        source["spacing"] = [*geometry.spacing(planes[0]).tolist(), thickness]
    with reading(path, "NIfTI"):
        record = _record(header)
    usual: Units = "image" if colour else "magnitude"
    return Images(
        Stack(shape, lambda: _slices(path, image.dataobj, starts, sides[2], turn)),
        stated_by(record)["units"] if record else usual,
        stem_of(path),
        geometry.spacing(planes)[:, 0],
        source=source,
        guessed=record is None,
        notes=_describe_forms(header),
    )


def with_pixels_seen(images: Images[Stack], volume: Volume) -> Images[Stack]:
    """SPM writes NaN where a volume has no data. That becomes air, or 0."""
    stored = images.values
    can_be_nan = _loaded(volume.files[0]).get_data_dtype().kind == "f"
    if not (absent := can_be_nan and sum(np.count_nonzero(np.isnan(one)) for one in stored)):
        return with_units_guessed(replace(images, values=finite(stored, volume)))
    if absent == math.prod(stored.shape):
        raise ProxedgeError(f"{volume} holds nothing but NaN. Save it again.")
    first = next(one[~np.isnan(one)] for one in stored if not np.isnan(one).all())
    units = guess_units(Stack.of(first[None]), images.units) if images.guessed else images.units
    floor = AIR_HU if units == "HU" else 0
    filled = Stack(stored.shape, lambda: (np.where(np.isnan(x), floor, x) for x in stored))
    note = f"{absent:,} NaN voxel(s) were taken as background, and set to {floor}."
    notes = {**images.notes, "background": note}
    return replace(images, values=finite(filled, volume), units=units, notes=notes)


def _matrix(image: Any, path: Path) -> np.ndarray:
    """From a voxel to DICOM's millimetres. One slice needs no step to the next."""
    to_mm = _MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    matrix = _TO_DICOM @ np.diag([to_mm, to_mm, to_mm, 1]) @ image.affine
    if not matrix[:3, 2].any() and _sides(image)[0][2] == 1:
        matrix[:3, 2] = np.cross(matrix[:3, 0], matrix[:3, 1])
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise ProxedgeError(
            f"The sform or qform of {path} gives its voxels no volume. Correct its affine, or set "
            "sform_code and qform_code to 0."
        )
    return matrix


def _describe_forms(header: Any) -> dict[str, str]:
    """As notes. Programs differ in which form they follow, so left and right are then in doubt."""
    if not (header["sform_code"] and header["qform_code"]):
        return {}
    handedness = -1 if header["pixdim"][0] < 0 else 1
    if handedness * np.linalg.det(header.get_sform()) >= 0:
        return {}
    return {"orientation": "Its sform and qform disagree on left and right. The sform was used."}


def _turn(matrix: np.ndarray) -> np.ndarray:
    """Columns run to the left, or else backwards. Rows run to the feet, or else backwards."""
    facing = io_orientation(matrix)[:2]
    order = np.argsort(facing[:, 0])
    flips = facing[:, 1] * np.where(facing[:, 0] == 2, -1, 1)
    return np.vstack([np.column_stack([order, flips]), [2, 1]]).astype(int)


def _slices(
    path: Path, data: Any, starts: list[int], count: int, turn: np.ndarray
) -> Iterator[np.ndarray]:
    channels = (nifti_voxels.slices(path, data, start, count) for start in starts)
    for stored in zip(*channels, strict=True):
        if data.dtype.names:
            values = np.stack([stored[0][name] / 255 for name in "RGB"])
        else:
            values = np.stack(stored) * np.float64(data.slope) + data.inter
        turned = apply_orientation(values.T, turn).T
        yield turned[0] if len(turned) == 1 else turned


def _record(header: Any) -> dict[str, Any] | None:
    for extension in header.extensions:
        if extension.get_code() == 6 and extension.get_content().startswith(b'{"proxedge"'):
            return json.loads(extension.get_content().rstrip(b"\0"))["proxedge"]
    return None


def read_record(path: Path) -> dict[str, Any] | None:
    return _record(nibabel.load(path).header)


def affine(shape: tuple[int, ...], record: dict[str, Any], source: dict[str, Any]) -> np.ndarray:
    """From (column, row, slice) to NIfTI's coordinates. It refuses what NIfTI cannot hold."""
    if shape[0] > _MAX_SLICES:
        raise ProxedgeError(f"NIfTI holds at most {_MAX_SLICES} slices. Choose another --format.")
    planes = planes_of(shape, record, source)
    if "heights" in source and shape[0] > 1 and geometry.even_step(planes) is None:
        warnings.warn("NIfTI cannot hold the uneven 'z_mm'. Use DICOM or npz for it.", stacklevel=2)
        planes = geometry.evened(planes)
    thickness = source.get("thickness") or geometry.spacing(planes)[0, 0]
    return _TO_DICOM @ geometry.affine(planes, thickness)


check = affine


def write(layer: Layer, files: Sequence[Path]) -> None:
    """Float32. A result of a NIfTI file gets that file's axes back, so that its masks still fit."""
    shape, (path,) = layer.values.shape, files
    back = ornt_transform(_UNTURNED, np.array(layer.source.get("turn", _UNTURNED)))
    size = (shape[-1], shape[-2], shape[0])
    matrix = affine(shape, layer.record, layer.source) @ inv_ornt_aff(back, size)
    header = nibabel.Nifti1Header()
    header.set_data_dtype(np.float32)
    size = (size[1], size[0], size[2]) if back[0, 0] else size
    header.set_data_shape(size if len(shape) == 3 else (*size, 1, 3))
    header.set_intent("none" if len(shape) == 3 else "vector")
    header.set_xyzt_units("mm")
    code = layer.source.get("space", _SCANNER) if "planes" in layer.source else _ALIGNED
    header.set_sform(matrix, code)
    header.set_qform(matrix, code)
    if not np.allclose(header.get_qform(), matrix, atol=1e-3):
        header["qform_code"] = 0  # a quaternion cannot hold the shear of a tilted gantry
    header["descrip"] = f"{LABEL}: proxedge {layer.name}"
    text = json.dumps({"proxedge": layer.embedded()}).encode()
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", text))
    with ExitStack() as opened:
        stream: Any = opened.enter_context(path.open("wb"))
        if path.stem.lower().endswith(".gz"):  # it is staged as NAME.part
            stream = opened.enter_context(gzip.GzipFile("", "wb", 1, stream, mtime=0))
        header.write_to(stream)
        for channel in range(1 if len(shape) == 3 else 3):
            for one in layer.values:
                plane = one.reshape(-1, *shape[-2:])[channel]
                turned = apply_orientation(plane.T[..., None], back)
                stream.write(turned.astype(np.float32).tobytes("F"))
