"""RTK's side of `benchmarks.cone_speed`, run in its own environment: `rtk.py WORK IN OUT`.

RTK's (X, Y, Z) is our (x, z, −y), its gantry angle ours, and its in-plane angle minus our tilt.
"""

import sys
import time

import itk
import numpy as np
from itk import RTK

IMAGE = itk.Image[itk.F, 3]


def placed(values: np.ndarray, spacing: float, centre: tuple[float, ...]) -> IMAGE:
    image = itk.image_from_array(np.ascontiguousarray(values, np.float32))
    image.SetSpacing([spacing] * 3)
    image.SetOrigin([-spacing * float(x) for x in centre])
    return image


def main(work: str, source: str, out: str) -> None:
    given = np.load(source)
    near, far, cell, pixel, axis, centre_row, tilt = given["geometry"].tolist()
    geometry = RTK.ThreeDCircularProjectionGeometry.New()
    for angle in given["angles"].tolist():
        geometry.AddProjection(near, far, angle, 0, 0, 0, -tilt)
    volume, data = given["volume"].swapaxes(0, 1), given["data"].swapaxes(0, 1)

    def as_volume(values: np.ndarray) -> IMAGE:
        return placed(values, pixel, tuple((side - 1) / 2 for side in values.shape[::-1]))

    def as_views(values: np.ndarray) -> IMAGE:
        return placed(values, cell, (axis, centre_row, 0))

    def timed(step: itk.ProcessObject, first: IMAGE, second: IMAGE) -> tuple[np.ndarray, float]:
        step.SetInput(0, first)
        step.SetInput(1, second)
        step.SetGeometry(geometry)
        began = time.process_time()
        step.Update()
        return itk.array_from_image(step.GetOutput()).swapaxes(0, 1), time.process_time() - began

    backward = {
        "pair": RTK.JosephBackProjectionImageFilter[IMAGE, IMAGE],
        "fdk": RTK.FDKConeBeamReconstructionFilter[IMAGE],
    }
    step = backward[work].New()
    if work == "fdk" and given["filter"] == "hann":
        step.GetRampFilter().SetHannCutFrequency(1.0)
    result, seconds = timed(step, as_volume(0 * volume), as_views(data))
    if work == "pair":
        forward = RTK.JosephForwardProjectionImageFilter[IMAGE, IMAGE].New()
        result, more = timed(forward, as_views(0 * data), as_volume(volume))
        seconds += more
    np.savez(out, result=result, seconds=seconds)


if __name__ == "__main__":
    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(1)
    main(*sys.argv[1:])
