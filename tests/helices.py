"""Exact helical scans of ellipsoids, as npz files and as DICOM-CT-PD."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from benchmarks.balls import Ellipsoid, chords, helical_sinogram

SCANNER = {
    "source_to_axis_mm": 500.0,
    "source_to_detector_mm": 900.0,
    "detector": "curved",
    "detector_mm": 9.0,
    "detectors": 64,
    "axis": 31.75,
    "rows": 8,
    "row_mm": 7.2,
    "centre_row": 3.5,
}
COLLIMATION_MM = 32.0
IMAGE = {"size": 48, "pixel_mm": 5.0, "slice_mm": 4.0}
BALL = (60.0, 35.0, 3.0)
PHANTOM = [
    Ellipsoid((5, -4, 0), (110, 85, 1e4), 0.02),
    Ellipsoid(BALL, (15, 15, 9), 0.03),
    Ellipsoid((-50, -10, -14), (30, 40, 16), -0.015),
]


def path_of(pitch=1.0, a_turn=72, length_mm=70.0, start_deg=17.0, sense=1, centre_mm=0.0):
    """Each view's angle and height."""
    turns = np.arange(round(a_turn * length_mm / abs(pitch) / COLLIMATION_MM)) / a_turn
    heights = centre_mm + pitch * COLLIMATION_MM * (turns - turns.mean())
    return start_deg + sense * 360 * turns, heights


def arrays_of(scanner=SCANNER, phantom=PHANTOM, **path):
    angles, heights = path_of(**path)
    sinogram = helical_sinogram(phantom, scanner, angles, heights, rays_a_row=2)
    stated = {key: x for key, x in scanner.items() if key not in ("rows", "detectors")}
    return {"sinogram": sinogram, "angles_deg": angles, "source_z_mm": heights, **stated}


def ball_in(images, planes):
    """The centre of what is over 700 HU, by `planes[slices, 3, 3]` of corners and steps."""
    weights = np.maximum(images - 700, 0)
    at, row, column = np.nonzero(weights)
    places = planes[at, 0] + column[:, None] * planes[at, 1] + row[:, None] * planes[at, 2]
    return np.average(places, 0, weights[at, row, column])


def gantry_views(phantom, angles, heights, shifts):
    """`[views, columns, rows]`, by the format's own description and in its own axes."""
    near, far = SCANNER["source_to_axis_mm"], SCANNER["source_to_detector_mm"]
    phi, z = angles[:, None, None], heights[:, None, None]
    turn, up, outward = shifts.T[..., None, None]
    radius = near + outward
    sources = np.array([-radius * np.sin(phi + turn), radius * np.cos(phi + turn), z + up])
    fan = (
        (np.arange(SCANNER["detectors"])[:, None] - SCANNER["axis"]) * SCANNER["detector_mm"] / far
    )
    x = -near * np.sin(phi) + far * np.sin(phi + fan)
    y = near * np.cos(phi) - far * np.cos(phi + fan)
    z = z - (np.arange(SCANNER["rows"]) - SCANNER["centre_row"]) * SCANNER["row_mm"]
    return chords(phantom, sources, np.array(np.broadcast_arrays(x, y, z)))


def write_ctpd(
    folder,
    views,
    angles,
    heights,
    shifts=None,
    *,
    scanner=SCANNER,
    photons=None,
    version_8=False,
    private=None,
    **tags,
):
    """`shifts` are radians, mm along z and mm outwards. As at TCIA, names do not give the order."""
    folder.mkdir(parents=True)
    shifts = np.zeros((len(views), 3)) if shifts is None else shifts
    low, slope = float(views.min()), float(np.ptp(views)) / 65535

    def floats(*values):
        return np.array(values, "<f4").tobytes()

    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    usual = {
        "SOPClassUID": uid.CTImageStorage if version_8 else uid.RawDataStorage,
        "Modality": "CT",
        "Manufacturer": "SIEMENS",
        "KVP": 120,
        "PatientName": "Doe^Jane",
        "PatientID": "MRN-4711",
        "PatientPosition": "FFS",
        "StudyInstanceUID": "1.2.3.4",
        "SeriesInstanceUID": uid.generate_uid(entropy_srcs=[folder.name]),
        "SeriesNumber": 3,
        "RescaleSlope": f"{slope:.9g}",
        "RescaleIntercept": f"{low:.9g}",
    }
    for keyword, value in (usual | tags).items():
        setattr(image, keyword, value)
    fixed = {
        0x70291002: floats(scanner["detector_mm"]),
        0x70291006: floats(scanner["row_mm"]),
        0x7029100B: b"CYLINDRICAL ",
        0x70291010: np.uint16(views.shape[2]).tobytes(),
        0x70291011: np.uint16(views.shape[1]).tobytes(),
        0x70311003: floats(scanner["source_to_axis_mm"]),
        0x70311031: floats(scanner["source_to_detector_mm"]),
        0x70311033: floats(scanner["axis"] + 1, scanner["centre_row"] + 1),
        0x70371009: b"HELICAL ",
        **({0x00180061: b"0.2 "} if version_8 else {0x70411001: b"0.02"}),
    }
    names = np.random.default_rng(0).permutation(len(views))
    for index, (turn, up, outward) in enumerate(shifts):
        own = {
            0x70311001: floats(angles[index] % (2 * np.pi)),
            0x70311002: floats(heights[index]),
            0x7033100B: floats(up if version_8 else turn),
            0x7033100C: floats(turn if version_8 else up),
            0x7033100D: floats(outward),
            **({} if photons is None else {0x70331065: floats(*photons[index])}),
        }
        for tag, value in (fixed | own | (private or {})).items():
            image.add_new(tag, "OB", value)
        stored = np.rint((views[index] - low) / slope).astype("<u2", order="C")
        image.set_pixel_data(stored, "MONOCHROME2", 16)
        image.InstanceNumber = index + 1
        image.save_as(folder / f"{names[index]:06}.dcm", enforce_file_format=True)
    return folder
