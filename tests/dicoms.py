"""Tiny DICOM files as scanners write them, and a protocol that passes images through."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, config, uid

UNCHANGED = {"scanner": {"kind": "identity"}}
NAME, PATIENT_ID = "Phantöm^Tëst", "MRN-0042517"


def ct_slice(pixels, z=0.0, **tags):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    kind = "RGB" if pixels.ndim == 3 and pixels.shape[-1] == 3 else "MONOCHROME2"
    image.set_pixel_data(pixels, kind, 8 * pixels.itemsize)
    usual = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "PatientName": NAME,
        "PatientID": PATIENT_ID,
        "StudyDate": "20200131",
        "StudyInstanceUID": "1.2.3.1",
        "SeriesInstanceUID": "1.2.3.2",
        "FrameOfReferenceUID": "1.2.3.3",
        "ImagePositionPatient": [-10, -20, z],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [2, 2],
    }
    with config.disable_value_validation():
        image.update({key: value for key, value in (usual | tags).items() if value is not None})
    return image


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def ct_series(folder, values, spacing=3.0, **tags):
    """Files whose names and numbers run against their positions."""
    for index, pixels in enumerate(np.asarray(values, "i2")):
        number = len(values) - index
        save(
            ct_slice(pixels, index * spacing, InstanceNumber=number, **tags), folder / f"IM{number}"
        )
    return folder


def ramp(*shape):
    """Values that show any flip, transposition or change of order."""
    return np.arange(np.prod(shape)).reshape(shape) - 1000
