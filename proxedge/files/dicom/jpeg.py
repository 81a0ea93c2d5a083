"""A decoding plugin for pydicom, on imagecodecs. Its own are under the GPL, or not for arm64."""

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

SYNTAXES = (
    *(uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1),
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
)


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode(frame: bytes, runner: DecodeRunner) -> bytes:
    """Samples as they were stored. pydicom then sees to their sign and their colour space."""
    if b"\xff\xd9" not in frame[-16:]:
        raise ValueError("a decoder would make up the missing end")
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        stored = imagecodecs.jpegls_decode(frame)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        stored = imagecodecs.jpeg2k_decode(frame)
    else:
        unconverted = "RGB" if runner.samples_per_pixel == 3 else None
        stored = imagecodecs.jpeg_decode(frame, colorspace=unconverted, outcolorspace=unconverted)
    size = (runner.rows, runner.columns)
    if size not in (stored.shape[:2], stored.shape[1:]):
        raise ValueError("the frame has another size than the header gives")
    runner.set_option("planar_configuration", int(stored.shape[:2] != size))
    return stored.astype(runner.pixel_dtype).tobytes()
