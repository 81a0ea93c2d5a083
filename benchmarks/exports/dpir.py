"""`hqs` against deepinv's DPIR, with one small DRUNet that is trained here on phantoms."""

import statistics

import numpy as np
import scipy.fft
import torch
from deepinv import optim, physics

import proxedge
from benchmarks.exports.networks import drunet
from benchmarks.speed.clock import Timed
from proxedge.export.training.patches import Patches
from proxedge.workflows.phantoms import phantom

SIDE, NOISE, LIMIT = 256, 0.03, 1e-3


def grey_phantom(rng, side):
    return np.clip(phantom(rng, side) / 2000 + 0.5, 0, 1).astype(np.float32)


def trained(rng):
    torch.manual_seed(0)
    network, patches = (
        drunet(),
        Patches([np.stack([grey_phantom(rng, 128) for _ in range(16)])], 32),
    )
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 600)
    for _ in range(schedule.T_max):
        clean, sigma = torch.from_numpy(patches.draw(8, rng)), 0.2 * torch.rand(8, 1, 1, 1)
        optimiser.zero_grad()
        (network(clean + sigma * torch.randn_like(clean), sigma) - clean).abs().mean().backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def problems(rng):
    """Each has deepinv's physics, and the same symmetric operator as a function."""
    seen = (rng.random((SIDE, SIDE)) < 0.5).astype(np.float32)
    mask = torch.from_numpy(seen)[None]
    yield "Inpainting", physics.Inpainting((1, SIDE, SIDE), mask), lambda x: seen * x
    blur = physics.BlurFFT((1, SIDE, SIDE), physics.blur.gaussian_blur(sigma=(1.6, 1.6)))
    impulse = torch.zeros(1, 1, SIDE, SIDE)
    impulse[..., 0, 0] = 1
    response = scipy.fft.rfft2(blur.A(impulse)[0, 0].numpy())
    yield "Deblurring", blur, lambda x: scipy.fft.irfft2(response * scipy.fft.rfft2(x))


def compare(folder):
    rng, model = np.random.default_rng(0), folder / "dpir.onnx"
    network, truth = trained(rng), grey_phantom(rng, SIDE)
    proxedge.export_model(network, out=model, network_range=(0, 1), sigma_range=(0, 0.2))
    protocol = {
        "scanner": {"kind": "custom", "noise_std": NOISE},
        "image": {"size": SIDE, "units": "image"},
        "method": {"name": "hqs", "model": str(model), "start": "adjoint"},
    }
    print("\n| Problem | Largest difference | PSNR (dB) | deepinv (s) | proxedge (s) |")
    print("|---|---|---|---|---|")
    for name, theirs, function in problems(rng):
        data = function(truth) + NOISE * rng.standard_normal(truth.shape, np.float32)
        operator = proxedge.Operator.from_functions(function, function, truth.shape, identity=name)
        pipeline = proxedge.Pipeline(protocol, operator=operator)
        solver, y = optim.DPIR(NOISE, network), torch.from_numpy(data)[None, None]
        sides = [
            Timed(lambda s=solver, y=y, a=theirs: s(y, a)[0, 0].numpy(), "wall"),
            Timed(lambda p=pipeline, y=data: p.run(y[None]).image[0], "wall"),
        ]
        with torch.no_grad():
            turns = [[side.seconds() for side in sides] for _ in range(6)][1:]
        seconds = " | ".join(f"{statistics.median(x):.2f}" for x in zip(*turns, strict=True))
        difference = np.abs(sides[0].result - sides[1].result).max()
        psnr = -10 * np.log10(np.mean((sides[1].result - truth) ** 2))
        print(f"| {name} | {difference:.1e} | {psnr:.1f} | {seconds} |", flush=True)
        if not difference <= LIMIT:
            raise SystemExit(f"The two differ by more than {LIMIT}.")
