"""The protocols that `ct-refiner-2` is trained on.

Most have small grids, which cost least. Such a grid shows a part of the body at a real pixel size,
and stands for a whole scan: it has the same sampling, and its water is so much denser, and its
source so much nearer, that its rays are as dim and its fan as wide.
"""

from typing import Any

import numpy as np

Tables = dict[str, Any]

_KERNELS = ("soft", "medium", "sharp")
_LPN = {"name": "pgd", "model": "ct-lpn"}
_BODY_MM = 300


def protocols() -> list[Tables]:
    rng = np.random.default_rng(0)

    def between(low: float, high: float) -> float:
        return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")

    def pixel(coarse_share: float) -> float:
        return between(1.2, 1.8) if rng.random() < coarse_share else between(0.6, 1.0)

    def tables(scanner: Tables, size: int, pixel_mm: float, **more: float) -> Tables:
        image = {"size": size, "pixel_mm": pixel_mm, "fit": "crop", **more}
        return {"scanner": scanner, "image": image, "method": _LPN}

    def scanner(kind: str, size: int, pixel_mm: float, sampling: float, *, even: bool) -> Tables:
        smaller = max(1, _BODY_MM / (size * pixel_mm))
        keys: Tables = {"kind": kind, "views": max(6, round(sampling * np.pi / 2 * size))}
        keys["mu_water"] = round(0.02 * smaller**0.85, 4)
        if even:
            keys["noise_std"] = round(between(0.012, 0.035) * smaller**0.35, 4)
        else:
            keys["photons"] = round(between(3e3, 1e6) / smaller**0.7)
        if not even and rng.random() < 0.5:
            keys |= {"bowtie": between(2, 30), "modulation": between(1, 4)}
            keys["electronic_noise"] = between(1, 6)
        if kind != "ct-parallel":
            nearer = 1 if kind == "ct-helical" else smaller  # a helix's cone must stay narrow
            keys |= {"source_to_axis_mm": 570 / nearer, "source_to_detector_mm": 1040 / nearer}
        if kind == "ct-fan":
            keys["detector"] = str(rng.choice(["flat", "curved"]))
        return keys

    def sliced(size: int, pixel_mm: float, low: float, high: float, *, even: bool) -> Tables:
        kind = "ct-fan" if rng.random() < (0.15 if even else 0.55) else "ct-parallel"
        return tables(scanner(kind, size, pixel_mm, between(low, high), even=even), size, pixel_mm)

    def denoised(size: int) -> Tables:
        noise: Tables = {"dose": between(0.08, 0.6)}
        if rng.random() < 0.5:
            noise = {"dose": between(0.05, 0.3), "kernel": str(rng.choice(_KERNELS))}
        return tables({"kind": "ct-image", **noise}, size, pixel(0.2))

    def cone() -> Tables:
        mm = between(1.2, 3)
        keys = scanner("ct-cone", 64, mm, between(0.1, 1), even=rng.random() < 0.4)
        return tables(keys, 64, mm, slices=6, slice_mm=mm * between(1, 2))

    def helix() -> Tables:
        mm, slice_mm = between(1, 1.8), between(1.2, 3)
        keys = scanner("ct-helical", 96, mm, between(0.55, 1.2), even=False)
        keys |= {"rows": 4, "row_mm": slice_mm * 1040 / 570, "pitch": between(0.7, 1.4)}
        return tables(keys, 96, mm, slices=5, slice_mm=slice_mm)

    def small_field() -> Tables:
        """The whole body is scanned, and a narrow detector truncates it."""
        keys: Tables = {"kind": "ct-parallel", "views": round(between(60, 200))}
        keys |= {"photons": between(1e4, 5e5), "detector_mm": 1.2}
        return tables(keys | {"detectors": int(rng.choice([260, 400, 400]))}, 96, 1.2)

    found = [sliced(104, between(3.1, 3.8), 0.07, 0.14, even=bool(n % 3)) for n in range(60)]
    found += [sliced(96, between(2.6, 3.8), 0.09, 2.5, even=False) for _ in range(15)]
    for size, count in ((96, 160), (160, 90), (256, 45)):
        found += [sliced(size, pixel(0.85), 0.09, 0.24, even=True) for _ in range(count * 7 // 20)]
        found += [sliced(size, pixel(0.5), 0.045, 2.5, even=False) for _ in range(count // 2)]
        found += [denoised(size) for _ in range(count // 5)]
    found += [small_field() for _ in range(16)]
    return found + [cone() for _ in range(25)] + [helix() for _ in range(20)]
