"""NIfTI. A slice is a plane of the file's first two axes, turned to lie as it would in DICOM."""

import gzip
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation, ornt_transform

from proxedge.errors import ProxedgeError
from proxedge.files import planes as geometry
from proxedge.files.images.slices import Images, check_shape, finite, guess_units, stated_by
from proxedge.files.layers import LABEL, Layer, planes_of
from proxedge.files.stored import reading
from proxedge.files.volumes import stem_of
from proxedge.runtime.stack import Stack
from proxedge.runtime.units import Units

_TO_DICOM = np.diag([-1.0, -1, 1, 1])  # NIfTI's x runs to the right, and its y to the front
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_UNTURNED = np.array([[0, 1], [1, 1], [2, 1]])
_MAX_SLICES = 2**15 - 1


def open_images(path: Path) -> Images[Stack]:
    with reading(path, "NIfTI"):
        image: Any = nibabel.load(path)
        header, size = image.header, (*image.shape, 1, 1, 1, 1)
        to_mm = np.diag([*[_MILLIMETRES.get(header.get_xyzt_units()[0], 1.0)] * 3, 1])
        placed = bool(header["sform_code"] or header["qform_code"])
        matrix = _TO_DICOM @ to_mm @ image.affine
        turn = _turn(matrix) if placed else _UNTURNED
        matrix = matrix @ inv_ornt_aff(turn, size[:3])
    if size[3] != 1 or size[4] not in (1, 3) or math.prod(size[5:]) != 1:
        raise ProxedgeError(
            f"{path} has shape {image.shape}, so it holds several volumes. Split it, as `fslsplit` "
            "does."
        )
    columns, rows = size[1::-1] if turn[0, 0] else size[:2]
    colour = size[4] == 3 or image.get_data_dtype().names is not None
    shape = (size[2], *[3] * colour, rows, columns)
    check_shape(shape, path)
    values = finite(Stack(shape, lambda: _slices(path, image.dataobj, size, turn)), path)
    planes = np.tile(matrix[:3, [3, 0, 1]].T, (size[2], 1, 1))
    planes[:, 0] += np.arange(size[2])[:, None] * matrix[:3, 2]
    source = {
        "size": [rows, columns],
        "planes": planes.tolist(),
        "thickness": float(abs(matrix[:3, 2] @ geometry.normal(planes[0]))),
        "turn": turn.tolist(),
    }
    with reading(path, "NIfTI"):
        record = _record(header)
    usual: Units = "image" if colour else "magnitude"
    return Images(
        values,
        stated_by(record)["units"] if record else guess_units(values, usual),
        stem_of(path),
        geometry.spacing(planes)[:, 0],
        source=source if placed else None,
        guessed=record is None,
    )


def _turn(matrix: np.ndarray) -> np.ndarray:
    """Columns run to the left, or else backwards. Rows run to the feet, or else backwards."""
    facing = io_orientation(matrix)[:2]
    order = np.argsort(facing[:, 0])
    flips = facing[:, 1] * np.where(facing[:, 0] == 2, -1, 1)
    return np.vstack([np.column_stack([order, flips]), [2, 1]]).astype(int)


def _slices(path: Path, data: Any, size: tuple[int, ...], turn: np.ndarray) -> Iterator[np.ndarray]:
    each = size[0] * size[1] * data.dtype.itemsize
    with reading(path, "NIfTI"), ExitStack() as files:
        channels = [files.enter_context(nibabel.openers.Opener(str(path))) for _ in range(size[4])]
        for index, stream in enumerate(channels):
            stream.seek(data.offset + index * size[2] * each)
        for _ in range(size[2]):
            stored = np.stack([np.frombuffer(s.read(each), data.dtype) for s in channels])
            if data.dtype.names:
                values = np.stack([stored[0][name] / 255 for name in "RGB"])
            else:
                values = stored * np.float64(data.slope) + data.inter
            turned = apply_orientation(values.reshape(-1, size[1], size[0]).T, turn).T
            yield turned[0] if len(turned) == 1 else turned
        channels[-1].read(1)  # at its end, gzip checks what it has unpacked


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
    code = "scanner" if "planes" in layer.source else "aligned"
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
