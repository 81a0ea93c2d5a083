"""A full-size `lpn_128` of Fang, Buchanan and Sulam (2024), with random valid weights.

    python -m examples.lpn_128

It saves a checkpoint as the authors do, exports it, times one call against eager PyTorch, and takes
two ADMM steps on a 512² slice. The weights are untrained, so the image shows only that it runs.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional

import proxedge

TARGET = 1.4
PAIRS = 15


class Eager(nn.Module):
    """The network as it is described and trained: `forward` is ∇ψ, by autograd."""

    def __init__(self, model: str, in_dim: int, hidden: int, beta: float, alpha: float) -> None:
        super().__init__()
        large = model == "lpn_128"
        strides = (2, 1, 2, 1, 2) if large else (2, 1, 2)
        lin = [nn.Conv2d(in_dim, hidden, 3, padding=1, bias=large)]
        lin += [nn.Conv2d(hidden, hidden, 3, stride, 1, bias=False) for stride in strides]
        res = [nn.Conv2d(in_dim, hidden, 3, stride, 1) for stride in strides]
        if large:
            lin += [nn.Conv2d(hidden, 64, 16, bias=False), nn.Linear(64, 1)]
            res += [nn.Conv2d(in_dim, 64, 16)]
        else:
            lin += [nn.Linear(49 * hidden, 64, bias=False), nn.Linear(64, 1, bias=False)]
            res += [nn.Linear(49 * in_dim, 64)]
        self.lin, self.res = nn.ModuleList(lin), nn.ModuleList(res)
        self.act, self.alpha = nn.Softplus(beta), alpha
        self.requires_grad_(False)
        for layer in self.lin[1:]:
            layer.weight.uniform_(0, 2 / layer.weight[0].numel())

    def potential(self, x: Tensor) -> Tensor:
        h = self.act(self.lin[0](x))
        for lin, res in zip(self.lin[1:-1], self.res, strict=True):
            small = functional.interpolate(x, h.shape[2:], mode="bilinear")
            if isinstance(lin, nn.Linear):
                h, small = h.flatten(1), small.flatten(1)
            h = self.act(lin(h) + res(small))
        return self.lin[-1](h.flatten(1))[:, 0] + self.alpha * x.square().sum((1, 2, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = x.detach().requires_grad_()
        return torch.autograd.grad(self.potential(x).sum(), x)[0]


def save_checkpoint(folder: Path, model: str, **params: float) -> Eager:
    """Write a network with random valid weights in the authors' layout, and return it."""
    torch.manual_seed(0)
    network = Eager(model, **params)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"iteration": 0, "model_state_dict": network.state_dict()}, folder / "model.pt")
    (folder / "model_config.json").write_text(json.dumps({"model": model, "params": params}))
    return network


def speed_up(eager: Eager, model: Path) -> float:
    """The median over interleaved pairs of calls on one 128² tile, with the same threads."""
    options = onnxruntime.SessionOptions()
    threads = options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    x = np.random.default_rng(0).random((1, 1, 128, 128), np.float32)
    calls = (
        lambda: eager(torch.from_numpy(x)).numpy(),
        lambda: session.run(["prox"], {"image": x})[0],
    )
    expected, answer = (call() for call in calls)
    print(
        f"Difference from PyTorch: {np.abs(answer - expected).max() / np.abs(expected).max():.0e}"
    )
    seconds = np.zeros((PAIRS, 2))
    for pair, side in np.ndindex(seconds.shape):
        time.sleep(0.05)  # until the other's idle threads stop spinning
        start = time.perf_counter()
        calls[side]()
        seconds[pair, side] = time.perf_counter() - start
    ratio = statistics.median(seconds[:, 0] / seconds[:, 1])
    theirs, ours = 1000 * np.median(seconds, 0)
    print(f"One call, {threads} thread(s): PyTorch {theirs:.0f} ms, proxedge {ours:.0f} ms")
    print(f"Speed-up: {ratio:.2f} (the target is {TARGET})")
    return ratio


def reconstruct_slice(model: Path, folder: Path) -> None:
    """The authors' CT task: 512², 200 views, 400 detectors."""
    np.savez(folder / "slice.npz", hu=-1000.0 * (np.hypot(*np.ogrid[-256:256, -256:256]) > 200))
    protocol = {
        "scanner": {"kind": "ct-parallel", "views": 200, "detectors": 400, "noise_std": 0.02},
        "image": {"size": 512, "pixel_mm": 0.7},
        "method": {"name": "admm", "model": str(model), "steps": 2},
    }
    protocol["scanner"]["detector_mm"] = 1.27
    proxedge.simulate(folder / "slice.npz", protocol=protocol, out=folder / "scans")
    start = time.perf_counter()
    sinogram = np.load(folder / "scans" / "slice.npz")["sinogram"]
    result = proxedge.reconstruct_array(sinogram, protocol=protocol)
    print(f"Two ADMM steps on {result.image.shape}: {time.perf_counter() - start:.0f} s")
    print(result.record["theorem"]["reason"])


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(name) / "lpn_128.onnx"
        eager = save_checkpoint(folder, "lpn_128", in_dim=1, hidden=256, beta=100, alpha=1e-6)
        report = proxedge.export_model(folder, out=model, sigma=0.1)
        print(f"Exported {report['bytes'] / 1e6:.0f} MB, {report['checks']['parity']['detail']}")
        ratio = speed_up(eager, model)
        reconstruct_slice(model, folder)
    if ratio < TARGET:
        raise SystemExit("The speed-up is below its target.")


if __name__ == "__main__":
    main()
