"""Raw MRI data that must be converted to ISMRMRD's HDF5 layout first, and what converts them."""

from pathlib import Path

from proxedge.errors import ProxedgeError

_SIEMENS = "Siemens raw data", "siemens_to_ismrmrd"
_PHILIPS = "Philips raw data", "philips_to_ismrmrd"
_BY_SUFFIX = {
    ".dat": _SIEMENS,
    ".7": ("a GE P-file", "ge_to_ismrmrd"),
    ".lab": _PHILIPS,
    ".sin": _PHILIPS,
}
_STREAM_SUFFIXES = (".mrd", ".ismrmrd")
_STREAM_STARTS = (b"\1\0", b"\2\0", b"\3\0")  # the messages that name a chain, or hold the header


def refuse_unconverted(path: Path) -> None:
    suffix = path.suffix.lower()
    what = _BY_SUFFIX.get(suffix)
    if suffix in _STREAM_SUFFIXES and path.is_file():
        with path.open("rb") as file:
            if file.read(2) in _STREAM_STARTS:
                what = "an ISMRMRD stream", "ismrmrd_stream_to_hdf5"
    if what:
        raise ProxedgeError(
            f"{path} seems to be {what[0]}, which proxedge does not read. Convert it with "
            f"{what[1]}, and name the HDF5 file that this writes."
        )
