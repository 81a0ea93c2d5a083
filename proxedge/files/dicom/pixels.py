"""From a DICOM file's stored pixels to physical values, with padding as air and bright as high."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, as_pixel_options, get_decoder
from pydicom.pixels.decoders.base import Decoder

from proxedge.errors import ProxedgeError
from proxedge.files.dicom import jpeg, mosaics
from proxedge.files.dicom.frames import Frame
from proxedge.files.dicom.headers import Tags, has_lossy_syntax, read_header, reading_dicom
from proxedge.files.images.slices import AIR_HU

_BELOW_ANY_AIR_HU = AIR_HU - 100
_SCATTER_HU = 50
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def slices_of(file: Path, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    with reading_dicom(file):
        header = read_header(file, to_end=True)
        if tiles := mosaics.tile_count(header, file):
            (mosaic,) = _stored(header, file, [0])
            stored: Iterator = (mosaics.tile(mosaic, tiles, frame.index) for frame in frames)
        else:
            stored = _stored(header, file, [frame.index for frame in frames])
    for frame in frames:
        with reading_dicom(file):
            values = _physical(next(stored), header, frame)
        yield values


def _decoder(header: Dataset, file: Path) -> Decoder:
    explicit = not header.original_encoding[0]
    plain = uid.ExplicitVRLittleEndian if explicit else uid.ImplicitVRLittleEndian
    plain = plain if header.original_encoding[1] else uid.ExplicitVRBigEndian
    syntax = header.file_meta.get("TransferSyntaxUID") or plain
    if syntax in jpeg.SYNTAXES:
        decoder = Decoder(syntax)
        decoder.add_plugin("imagecodecs", (jpeg.__name__, "decode"))
        return decoder
    try:
        return get_decoder(syntax)
    except NotImplementedError:
        raise ProxedgeError(
            f"{file} is compressed as '{syntax.name}', which proxedge cannot decode. Export it "
            "uncompressed, or convert it with `gdcmconv --raw`."
        ) from None


def _stored(header: Dataset, file: Path, indices: list[int]) -> Iterator[np.ndarray]:
    """Large pixel data are still in the file, and only the wanted frames are read."""
    decoder = _decoder(header, file)
    keyword = next(keyword for keyword in _PIXELS if keyword in header)
    element: Any = header.get_item(keyword, keep_deferred=True)
    options = as_pixel_options(header, pixel_keyword=keyword, pixel_vr=element.VR)
    # Files from before 2014 may keep their bits at the high end of each word.
    unused = max(0, (header.get("HighBit") or 0) + 1 - header.get("BitsStored", 64))
    if unused := unused if decoder.is_native else 0:
        options["bits_stored"] += unused
    with ExitStack() as opened:
        if element.value is None and not decoder.UID.is_deflated:
            source: Any = opened.enter_context(file.open("rb"))
            source.seek(element.value_tell)
        else:
            source = header[keyword].value
        for stored, _ in decoder.iter_array(source, indices=indices, **options):
            if unused and (stored % 2**unused).any():
                raise ProxedgeError(
                    f"The pixels of {file} contradict its High Bit and Bits Stored tags. Correct "
                    "those tags, or export the file again."
                )
            yield stored >> unused if unused else stored


def _rescale(tags: Tags) -> tuple[float, float]:
    for slope, intercept in (
        ("RescaleSlope", "RescaleIntercept"),
        ("RealWorldValueSlope", "RealWorldValueIntercept"),
        ("DoseGridScaling", "RescaleIntercept"),
    ):
        if tags.get(slope) is not None:
            return float(tags.get(slope)) or 1.0, float(tags.get(intercept) or 0)
    return 1.0, float(tags.get("RescaleIntercept") or 0)


def _physical(stored: np.ndarray, header: Dataset, frame: Frame) -> np.ndarray:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return np.moveaxis(colours, -1, 0) / np.iinfo(colours.dtype).max
    if header.SamplesPerPixel == 3:
        return np.moveaxis(stored, -1, 0) / (2**header.BitsStored - 1)
    if header.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, header).astype(float)
        both_ends = 2.0 ** header.ModalityLUTSequence[0].LUTDescriptor[2] - 1
    else:
        slope, intercept = _rescale(Tags(header, frame.index))
        values = slope * stored.astype(float) + intercept
        ends = -1 if header.get("PixelRepresentation", 1) else 2**header.BitsStored - 1
        both_ends = slope * ends + 2 * intercept
    if header.PhotometricInterpretation == "MONOCHROME1" and frame.units != "HU":
        values = both_ends - values
    floor = AIR_HU if frame.units == "HU" else 0
    values[_padding(stored, values, header, floor)] = floor
    return values


def _padding(stored: np.ndarray, values: np.ndarray, header: Dataset, floor: int) -> np.ndarray:
    """What is declared as padding, and in CT what fills the corners with a value below air's.

    Lossy compression scatters padding about its value, and a file that was unpacked since may not
    say so. All below the floor is then padding.
    """
    padding = _declared_padding(stored, header)
    corners = values[:: max(1, len(values) - 1), :: max(1, values.shape[1] - 1)]
    in_corners = floor == AIR_HU and corners.max() < _BELOW_ANY_AIR_HU
    is_lossy = header.get("LossyImageCompression") == "01" or has_lossy_syntax(header)
    is_scattered = in_corners and 0 < np.ptp(corners) <= _SCATTER_HU
    if is_scattered or (is_lossy and (in_corners or (values[padding] < floor).any())):
        return padding | (values < floor)
    return padding | (values == values[0, 0]) if in_corners and not np.ptp(corners) else padding


def _declared_padding(stored: np.ndarray, header: Dataset) -> np.ndarray:
    prefix = {4: "Float", 8: "DoubleFloat"}[stored.itemsize] if stored.dtype.kind == "f" else ""
    given = (header.get(f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit"))
    ends = np.array([value for value in given if isinstance(value, int | float)])
    if not ends.size:
        return np.zeros(stored.shape, bool)
    if np.isnan(ends).any():
        return np.isnan(stored)
    ends = ends.astype(stored.dtype)  # a negative value is often written as unsigned
    return (ends.min() <= stored) & (stored <= ends.max())
