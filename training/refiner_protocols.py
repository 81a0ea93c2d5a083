"""The protocols that `ct-refiner` is trained on: a seeded spread of what sites bring."""

from typing import Any

import numpy as np

Tables = dict[str, Any]

_KERNELS = ("soft", "medium", "sharp")
_LPN = {"name": "pgd", "model": "ct-lpn"}


def protocols() -> list[Tables]:
    """Small grids are most of them, since they cost least. Some show a part of the body, at the
    pixel size of a large one."""
    rng = np.random.default_rng(0)

    def between(low: float, high: float) -> float:
        return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")

    def grid(size: int, field_mm: float, fit: str) -> Tables:
        return {"size": size, "pixel_mm": round(field_mm / size, 3), "fit": fit}

    def scan(image: Tables, views: float, noise: Tables, *, fan: bool) -> Tables:
        scanner = {"kind": "ct-parallel", "views": round(views), **noise}
        if fan:
            scanner |= {"kind": "ct-fan", "source_to_axis_mm": 570, "source_to_detector_mm": 1040}
            scanner["detector"] = str(rng.choice(["flat", "curved"]))
        return {"scanner": scanner, "image": image, "method": _LPN}

    def sparse(image: Tables, views: float) -> Tables:
        return scan(image, views, {"noise_std": between(0.012, 0.032)}, fan=False)

    def counted(size: int, field_mm: float, least_views: int, most_views: int) -> Tables:
        image, noise = grid(size, field_mm, "crop"), {"photons": between(3e3, 1e6)}
        return scan(image, between(least_views, most_views), noise, fan=rng.random() < 0.5)

    def denoised(size: int, pixel_mm: float) -> Tables:
        noise = {"dose": between(0.08, 0.6)}
        if rng.random() < 0.5:
            noise = {"dose": between(0.05, 0.3), "kernel": str(rng.choice(_KERNELS))}
        image = grid(size, size * pixel_mm, "crop")
        return {"scanner": {"kind": "ct-image", **noise}, "image": image, "method": _LPN}

    found = [sparse(grid(128, 448, "scale"), between(17, 26)) for _ in range(34)]
    found += [sparse(grid(256, 358, "scale"), between(40, 90)) for _ in range(5)]
    found += [counted(128, between(330, 480), 18, 360) for _ in range(20)]
    found += [counted(128, between(75, 180), 12, 200) for _ in range(8)]
    found += [counted(256, between(300, 450), 20, 600) for _ in range(16)]
    found += [counted(512, between(330, 420), 30, 720) for _ in range(6)]
    found += [denoised(256, between(0.55, 1.6)) for _ in range(12)]
    found += [denoised(128, between(2, 4)) for _ in range(2)]
    found = [found[index] for index in rng.permutation(len(found))]
    return found + [sparse(grid(256, 358, "scale"), between(45, 80)) for _ in range(9)]
