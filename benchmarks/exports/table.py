"""Export each network from its factory, and reconstruct with it."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import proxedge
from benchmarks.exports import dpir, networks

BLIND, LEVELLED = {"sigma": 0.1}, {"sigma_range": (0, 0.2)}
EDM = {"prediction": "clean", "schedule": "ve", "sigma_range": (0.002, 80)}
OPTIONS = {
    "drunet": LEVELLED,
    "gsdrunet": LEVELLED,
    "restormer": BLIND,
    "scunet": BLIND,
    "swinir": BLIND,
    "adm": EDM,
    "ncsnpp": EDM,
    "monai_unet": BLIND,
    "monai_diffusion": {"prediction": "noise", "schedule": "vp-linear"},
}


def save_weights(name, path):
    """Random ones. Layers that start at zero would hide the rest of the network from parity."""
    torch.manual_seed(0)
    network = getattr(networks, name)()
    for weight in network.parameters():
        if weight.ndim > 1 and weight.abs().max() < 1e-4:
            torch.nn.init.normal_(weight, std=0.02)
    torch.save(network.state_dict(), path)


def row(name, folder):
    weights, out = folder / f"{name}.pt", folder / f"{name}.onnx"
    save_weights(name, weights)
    began, factory = time.perf_counter(), f"benchmarks.exports.networks:{name}"
    report = proxedge.export_model(
        factory, weights=weights, out=out, network_range=(0, 1), **OPTIONS[name]
    )
    seconds = time.perf_counter() - began
    method = {"name": "hqs", "model": str(out), "steps": 2}
    if report["kind"] == "diffusion":
        method |= {"name": "diffusion", "samples": 1}
    protocol = {"scanner": {"kind": "identity"}, "method": method}
    noisy = np.random.default_rng(0).random((45, 70), np.float32)
    image = proxedge.reconstruct_array(noisy, protocol=protocol).image
    if image.shape != (1, 45, 70) or not np.isfinite(image).all():
        raise SystemExit(f"{name} does not reconstruct.")
    found = [f"{key} {report[key]}" for key in ("multiple", "batch", "tile") if key in report]
    cells = name, ", ".join(found), report["checks"]["parity"]["detail"], f"{seconds:.0f}"
    return f"| {' | '.join(cells)} |"


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        print("| Network | Found | Parity | Seconds |\n|---|---|---|---|")
        for name in (each for each in names if each != "dpir"):
            print(row(name, Path(folder)), flush=True)
        if "dpir" in names:
            dpir.compare(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:] or [*OPTIONS, "dpir"])
