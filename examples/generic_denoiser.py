"""`ct-lpn` against a generic DnCNN on sparse-view CT: `python -m examples.generic_denoiser`.

DnCNN and TV get the strength that scores best on these very slices. The LPN has its defaults.
It needs torch, to export DnCNN.
"""

from pathlib import Path

import matplotlib.pyplot as plt

import proxedge
from benchmarks.scoring import (
    CT_256,
    best_strength,
    joined,
    print_table,
    result_psnr,
    run,
    simulated,
)
from benchmarks.subjects import DATA, subjects
from examples.dncnn import dncnn

ROOT = Path(__file__).parents[1]


def main() -> None:
    model = ROOT / "out" / "dncnn_25.onnx"
    weights = DATA / "weights" / "dncnn_25.npz"
    proxedge.export_model(dncnn(), weights=weights, network_range=(0, 1), sigma=25 / 255, out=model)
    scan = joined(simulated(subjects("test", "tcga", "sbu")[::3], CT_256, slices=1))
    methods = {"TV": {"name": "tv"}, "DnCNN": {"name": "pgd", "model": str(model)}}
    for method in methods.values():
        method["strength"] = best_strength(scan, CT_256, **method)[1]
    methods["ct-lpn"] = {"name": "pgd", "model": "ct-lpn"}
    results = {name: run(scan, CT_256, **method)[0] for name, method in methods.items()}
    print_table(
        ["Prior", "Strength", f"PSNR on {len(scan.data)} slices (dB)", "Covered by the theorem"],
        [
            (
                name,
                methods[name].get("strength", 1.0),
                result_psnr(r),
                r.record["theorem"]["covered"],
            )
            for name, r in results.items()
        ],
    )
    images = {"Truth": results["TV"].truth} | {name: r.image for name, r in results.items()}
    figure, panels = plt.subplots(1, 4, figsize=(10, 2.8), layout="constrained")
    for panel, (name, image) in zip(panels, images.items(), strict=True):
        panel.imshow(image[0], cmap="gray", vmin=-1000, vmax=500)
        panel.set(title=name, xticks=[], yticks=[])
    figure.savefig(ROOT / "docs" / "images" / "generic-denoiser.png", dpi=100)


if __name__ == "__main__":
    main()
