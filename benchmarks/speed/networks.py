"""One call of each bundled network, beside PyTorch and beside the machine's peak."""

import statistics
from collections.abc import Iterator

import numpy as np

from benchmarks.speed.bench import Bench, Row
from proxedge.files.native.models import bundled_names, model_path, read_model
from proxedge.runtime.engine.devices import TOLERANCE, relative_error
from proxedge.runtime.engine.tracing import trace
from proxedge.runtime.models.network import Network

_SIDES = {"lpn": 512, "diffusion": 128}  # as in the reconstructions


def _peak(bench: Bench, side: int) -> float:
    """The best rate of a matrix product in PyTorch, NumPy or ONNX Runtime, in FLOP/s."""
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    products = [bench.peers.prepare("matrix_product", matrix=matrix)]
    if bench.engine.device == "cpu":
        session = bench.engine.session(
            trace(
                lambda x: {"x": x.graph.node("MatMul", [x, x.graph.constant(matrix)], x.shape)},
                {"x": matrix.shape},
            )
        )
        products.append(bench.timed(lambda: session.run(None, {"x": matrix})))
        products.append(bench.timed(lambda: matrix @ matrix))
    return 2 * side**3 / min(product.seconds() for product in products * 3)


def _rows(bench: Bench, name: str, peak: float) -> Iterator[Row]:
    model = read_model(model_path(name))
    side = _SIDES.get(model.manifest.kind, 256) // (8 if bench.small else 1)
    arrays = model.manifest.probe_inputs((1, model.manifest.channels, side, side))
    inputs, network = (
        dict(zip(("image", "sigma"), arrays, strict=False)),
        Network(model, bench.engine),
    )
    # As a step, so that on a GPU neither side copies to the host.
    loop = bench.engine.loop(lambda **x: {"clean": network(*x.values())}, **inputs)
    forms = {"eager PyTorch": (False, False), "eager PyTorch, channels last": (False, True)}
    if bench.peers.compiles:
        forms["`torch.compile`"] = (True, True)
    variants = {
        bench.peers.prepare("network", name=name, compiled=a, channels_last=b, **inputs): form
        for form, (a, b) in forms.items()
    }
    theirs = bench.fastest(list(variants))
    pairing = bench.paired(bench.timed(loop.advance), theirs, rounds=7)
    if (error := relative_error(loop["clean"], theirs.result)) > TOLERANCE["float32"]:
        raise SystemExit(f"The PyTorch form of {name} differs from the model by {error:.1e}.")
    operations = bench.peers.ask("operations", name=name, **inputs)
    ours, peer = (operations / statistics.median(x) for x in (pairing.ours, pairing.theirs))
    yield pairing.row(
        f"One call of `{name}`, {side}²",
        variants[theirs],
        f"`{name}`: {operations / 1e9:.2f} GFLOP, at {ours / peak:.0%} of the matrix-multiply "
        f"peak of {peak / 1e9:.0f} GFLOP/s (the peer: {peer / peak:.0%}).",
    )


def networks(bench: Bench) -> Iterator[Row]:
    sides = (512, 1024, 2048) if bench.engine.device == "cpu" else (4096, 8192)
    peak = max(_peak(bench, side) for side in sides[: 1 if bench.small else None])
    for name in bundled_names():
        if read_model(model_path(name)).manifest.kind != "refiner":  # it is called once a slice
            yield from _rows(bench, name, peak)
