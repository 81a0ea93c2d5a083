"""Small k-spaces, and ISMRMRD files written by the format's own library."""

import ismrmrd
import numpy as np

PATIENT = "MRN-0047113"


def transform(x, fft=np.fft.fft2):
    axes = (-2, -1)
    return np.fft.fftshift(fft(np.fft.ifftshift(x, axes), norm="ortho"), axes).astype("c8")


def disc(rows, columns, radius=5):
    y, x = np.ogrid[:rows, :columns]
    return 1.0 * (np.hypot(y - rows // 2, x - columns // 2) <= radius)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view("c8")[..., 0]


def header(
    matrix=(16, 16),
    fov=(100, 100),
    lines=(0, 15, 8),
    trajectory="cartesian",
    z=1,
    wanted=((16, 16), (100, 100)),
    more="",
    study="",
    slices=None,
    limits="",
    encodings=1,
):
    def space(size, mm, z=z):
        return (
            f"<matrixSize><x>{size[0]}</x><y>{size[1]}</y><z>{z}</z></matrixSize>"
            f"<fieldOfView_mm><x>{mm[0]}</x><y>{mm[1]}</y><z>5</z></fieldOfView_mm>"
        )

    encoding = (
        f"<encoding><encodedSpace>{space(matrix, fov)}</encodedSpace>"
        f"<reconSpace>{space(*wanted, slices or z)}</reconSpace><encodingLimits>"
        f"<kspace_encoding_step_1><minimum>{lines[0]}</minimum><maximum>{lines[1]}</maximum>"
        f"<center>{lines[2]}</center></kspace_encoding_step_1>{limits}</encodingLimits>"
        f"<trajectory>{trajectory}</trajectory>{more}</encoding>"
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        f"<subjectInformation><patientName>Doe^Jo</patientName><patientID>{PATIENT}</patientID>"
        f"</subjectInformation>{study}{encoding * encodings}</ismrmrdHeader>"
    )


def readouts(kspace, flag=None, centre=None, lines=None, head=None, **counters):
    """One for each row of `[coils, rows, columns]`."""
    for line in range(kspace.shape[1]) if lines is None else lines:
        one = ismrmrd.Acquisition.from_array(np.ascontiguousarray(kspace[:, line]), **head or {})
        one.idx.kspace_encode_step_1, one.center_sample = (
            line,
            kspace.shape[2] // 2 if centre is None else centre,
        )
        for name, value in counters.items():
            setattr(one.idx, name, value)
        if flag:
            one.set_flag(flag)
        yield one


def write_mrd(path, acquisitions, group="dataset", **encoding):
    with ismrmrd.Dataset(path, group, mode="w" if group == "dataset" else "a") as file:
        file.write_xml_header(header(**encoding))
        for one in acquisitions:
            file.append_acquisition(one)
    return path
