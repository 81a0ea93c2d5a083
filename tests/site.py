"""A hospital's CT series, from a scanner that shares no code with `simulate`."""

from dataclasses import dataclass, replace

import numpy as np

from tests.dicoms import ct_series

SIDE = 96
KERNELS = {"B30f": 0.062, "B45f": 0.09, "B20f": 0.045}  # where the noise peaks, in cycles a mm


@dataclass(frozen=True)
class Patient:
    """The field of view follows the body, and so does the dose, which also varies by itself."""

    number: int
    share_of_dose: float = 1
    kernel: str = "B30f"

    def at(self, **changes):
        return replace(self, **changes)

    @property
    def build(self):
        """The body's width and the pixel's in mm, and the routine exposure in mAs."""
        rng = np.random.default_rng(self.number)
        width = rng.uniform(260, 380)
        exposure = 50 * np.exp((width - 320) / 110) * rng.uniform(0.7, 1.4)
        return width, width * rng.uniform(1.05, 1.35) / SIDE, exposure

    def anatomy(self, slices):
        rng, (width, pixel, _) = np.random.default_rng([self.number, 1]), self.build
        y, x = (np.indices((SIDE, SIDE)) - (SIDE - 1) / 2) * pixel / (width / 2)
        hu = np.where(np.hypot(x, y / 0.75) < 1, 30.0, -1000)[None].repeat(slices, 0)
        for one in hu:
            for left, top, radius, contrast in rng.uniform(
                (-0.5, -0.4, 0.05, -150), (0.5, 0.4, 0.2, 400), (6, 4)
            ):
                one[np.hypot(x - left, y - top) < radius] += contrast
        return hu

    def images(self, slices, dose=1.0):
        width, pixel, exposure = self.build
        rng = np.random.default_rng([self.number, 2, int(100 * dose)])
        frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE, pixel)] * 2))
        power = frequency * np.exp(-((frequency / KERNELS[self.kernel]) ** 2) / 2)
        white = np.fft.fft2(rng.normal(size=(slices, SIDE, SIDE)))
        noise = np.fft.ifft2(white * np.sqrt(power / power.mean())).real
        # Another kernel is given the same noise level, so that only its texture can betray it.
        photons = dose * self.share_of_dose * exposure * np.exp(-(width - 320) / 80)
        return np.rint(self.anatomy(slices) + 170 / np.sqrt(photons) * noise)

    def save(self, folder, slices=3, dose=1.0, honest=True, **tags):
        """If it is not `honest`, its tags are those of the routine scan."""
        stated = self if honest else Patient(self.number)
        exposure = stated.build[2] * stated.share_of_dose * dose
        usual = {
            "PatientID": f"MRN-{self.number}",
            "SeriesInstanceUID": f"1.2.{int(100 * dose)}.{self.number + 1}",
            "PixelSpacing": [round(self.build[1], 4)] * 2,
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "Manufacturer": "SIEMENS",
            "BodyPartExamined": "ABDOMEN",
            "ConvolutionKernel": stated.kernel,
            "SliceThickness": 3,
            "KVP": 120,
            "Exposure": round(exposure),
            "CTDIvol": 0.07 * exposure,
        }
        return ct_series(folder / f"p{self.number}", self.images(slices, dose), **usual | tags)
